"""The setting that stays in the command that was given it."""

from common.study.fields import Settings, Text, setting


class TrackingSettings(Settings):
    # It may hold a password. Left out of every dump, it is in no message, checkpoint or file.
    tracking: Text | None = setting(
        None,
        "An MLflow address or folder, for [the coordinator's figures](export.md#tracking).",
        exclude=True,
        repr=False,
    )

    @property
    def tracking_folder(self) -> str | None:
        is_address = self.tracking == "databricks" or ":/" in (self.tracking or "")
        return None if is_address else self.tracking
