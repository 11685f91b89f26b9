"""This module finds out why a backbone did not load, which loaders hide in errors of their own."""

from urllib.error import HTTPError, URLError

from czsl.errors import CzslError, chain, first_line


def explain(error: BaseException) -> tuple[str, str | None]:
    """Return why a pretrained backbone failed to load, and what to do, as texts for the user.

    The advice is None if the only remedy is to choose another backbone.
    """
    from huggingface_hub import errors as hub
    from huggingface_hub import is_offline_mode

    causes = [] if isinstance(error, CzslError) else list(chain(error))
    for cause in causes:
        match cause:
            case hub.GatedRepoError():
                return "it is gated", (
                    "Accept its terms on its page at huggingface.co, and log in: `hf auth login`."
                )
            case hub.RepositoryNotFoundError() | hub.RevisionNotFoundError():
                return "there is no such model on the hub, or it is private (`hf auth login`)", None
            case hub.RemoteEntryNotFoundError():
                return f"the hub has no file {cause.response.url}", None
            case hub.HfHubHTTPError() if cause.response.status_code in (401, 403):
                return f"the hub denies access to it (HTTP {cause.response.status_code})", None
            case hub.HfHubHTTPError():
                status = cause.response.status_code
                return f"the hub answers with HTTP {status}", "Try again later."
            case ImportError():
                return f"a package is missing ({_summary(cause)})", "Install it with pip."
    # The hub's client raises LocalEntryNotFoundError for any failed request, so this comes last.
    unreachable = hub.LocalEntryNotFoundError | ConnectionError | TimeoutError | URLError
    if any(isinstance(cause, unreachable) and not isinstance(cause, HTTPError) for cause in causes):
        if is_offline_mode():
            return "it has not been downloaded, and HF_HUB_OFFLINE is set", "Unset that."
        return "it has not been downloaded, and there is no connection to the hub", (
            "Check the connection to huggingface.co, and any proxy."
        )
    return (str(error) if isinstance(error, CzslError) else _summary(error)), None


def _summary(error: BaseException) -> str:
    """Return the first line of the error's message, without a final full stop."""
    return first_line(error).rstrip(".")
