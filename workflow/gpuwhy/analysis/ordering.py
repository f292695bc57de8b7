"""Now `gpuwhy.formats.traces.ordering`. This goes once nothing imports it."""

from gpuwhy.formats.traces.ordering import *  # noqa: F403
