"""Which DL4J saved a file. Nothing in it says so, but its features narrow it down."""

import re
from dataclasses import dataclass

from ndserve.core.errors import ModelError
from ndserve.core.release import Release
from ndserve.formats.dl4j.arrays import Header

_SINCE_ALPHA = re.compile(r'"constraints"\s*:|"org\.deeplearning4j\.nn\.conf\.layers\.')
_SINCE_BETA7 = re.compile(r'"(timeDistributedFormat|rnnDataFormat|cnn2dDataFormat|format)"\s*:')
# Each of these layers has had one of those fields since beta7.
_SHOWS_BETA7 = re.compile(r'\.(Convolution\w*|Dense|Output|Loss|Subsampling\w*)Layer"')
_SINCE_M1 = re.compile(r'"(rnnDataFormat|cnn2dDataFormat)"\s*:\s*null|"mergeAxis"\s*:')
_BEFORE_M1 = re.compile(r'"initializedHelper"\s*:|\.MergeVertex"\s*}')
# An earlier date was made up by a tool that repacked the zip; a later one proves nothing.
_BETA7_DATES = ((2020, 3, 1), (2020, 9, 1))


@dataclass(frozen=True)
class SavedBy:
    release: Release
    # The release is not certain where the file could be from 1.0.0-beta7, or from M1 and later.
    certain: bool = True
    # A file may be later if it looks older than beta7, but has no layer that would show that.
    may_be_later: bool = False

    def settle(self, difference: str, setting: str) -> Release:
        """The release, for a network whose numbers depend on it."""
        if not self.certain:
            raise ModelError(
                f"{difference} changed between DL4J 1.0.0-beta7 and 1.0.0-M1, and this file does "
                f'not show which saved it. Set {setting} = "beta7" (or "M1" for M1 and later) in '
                f"model.toml, or pass --set {setting}=beta7"
            )
        return self.release


def detect(
    text: str, header: Header | None, date: tuple[int, ...], hint: Release | None
) -> SavedBy:
    """From the JSON, the header of the parameter vector, the zip's date and the owner's hint."""
    if (header and len(header.shape) == 1) or _SINCE_M1.search(text):
        return SavedBy(Release.M1)
    if _SINCE_BETA7.search(text):
        if _BEFORE_M1.search(text) or _BETA7_DATES[0] <= date[:3] < _BETA7_DATES[1]:
            return SavedBy(Release.BETA7)
        return SavedBy(max(hint or Release.M1, Release.BETA7), certain=hint is not None)
    if header is None or header.mode == "MIXED_DATA_TYPES":
        return SavedBy(Release.BETA4, may_be_later=not _SHOWS_BETA7.search(text))
    if header.mode == "LONG_SHAPE":
        return SavedBy(Release.BETA2)
    return SavedBy(Release.ALPHA if _SINCE_ALPHA.search(text) else Release.V0)
