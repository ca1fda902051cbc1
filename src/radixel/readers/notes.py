"""Note types that later reading steps detect.

Notes are detected by type and not by text, because a note may quote arbitrary user data.
"""


class DroppedColumnsNote(str):
    """A note that --use or --drop excluded some columns."""


class OtherLayersNote(str):
    """A note that the file has other layers, which --layer can select."""
