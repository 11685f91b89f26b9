import re

from project import ROOT

PAGES = sorted(ROOT.glob("docs/*.md"))


def test_every_link_leads_somewhere():
    for page in (*PAGES, ROOT / "README.md", ROOT / "CHANGELOG.md"):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w-]", "", t.replace(" ", "-")) for t in titles], page
