"""Why a backbone did not load. Loaders wrap the true cause in errors of their own."""

from urllib.error import HTTPError, URLError

from czsl.errors import CzslError, chain, first_line


def explain(error: BaseException) -> tuple[str, str | None]:
    """The cause, and its remedy unless that is to name another backbone."""
    from huggingface_hub import errors as hub
    from huggingface_hub import is_offline_mode

    links = [] if isinstance(error, CzslError) else list(chain(error))
    for link in links:
        match link:
            case hub.GatedRepoError():
                return "it is gated", (
                    "Accept its terms on its page at huggingface.co, and log in: `hf auth login`."
                )
            case hub.RepositoryNotFoundError() | hub.RevisionNotFoundError():
                return "there is no such model on the hub, or it is private (`hf auth login`)", None
            case hub.RemoteEntryNotFoundError():
                return f"the hub has no file {link.response.url}", None
            case hub.HfHubHTTPError() if link.response.status_code in (401, 403):
                return f"the hub denies access to it (HTTP {link.response.status_code})", None
            case hub.HfHubHTTPError():
                status = link.response.status_code
                return f"the hub answers with HTTP {status}", "Try again later."
            case ImportError():
                return f"a package is missing ({_gist(link)})", "Install it with pip."
    # The hub's client raises the first of these for any request that failed, so it comes last.
    unreachable = hub.LocalEntryNotFoundError | ConnectionError | TimeoutError | URLError
    if any(isinstance(link, unreachable) and not isinstance(link, HTTPError) for link in links):
        if is_offline_mode():
            return "it has not been downloaded, and HF_HUB_OFFLINE is set", "Unset that."
        return "it has not been downloaded, and there is no connection to the hub", (
            "Check the connection to huggingface.co, and any proxy."
        )
    return (str(error) if isinstance(error, CzslError) else _gist(error)), None


def _gist(error: BaseException) -> str:
    return first_line(error).rstrip(".")
