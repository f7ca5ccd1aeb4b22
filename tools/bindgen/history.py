"""From which version each name exists, going by the records and by what the newest headers state."""

from typing import NamedTuple

from bindgen.model import Api, Version


class Since(NamedTuple):
    version: Version  # the earliest that is known to have the name
    stated: bool  # whether the headers call it the first; otherwise an unrecorded release before it may have it too


def first_versions(apis: list[Api]) -> dict[str, Since]:
    """For each name in the last of `apis`, which is oldest first.

    The headers are sometimes wrong, so a version that they state counts only if no record contradicts it.
    """
    found: dict[str, Since] = {}
    previous = None
    for api in apis:
        for name in api.names() - found.keys():
            stated = apis[-1].since.get(name)
            if stated and previous and previous < stated <= api.version:
                found[name] = Since(stated, True)
            else:
                found[name] = Since(api.version, False)
        previous = api.version
    return {name: found[name] for name in apis[-1].names()}
