"""A private working folder, as the job sees it."""

from typing import NamedTuple

from trialrun._capture.flags.redirect import hide_vault
from trialrun._capture.patches import Patches
from trialrun._exec.workdir.vault import Vault, write_no_bytecode


class PrivateView(NamedTuple):
    tree: str  # under it, each of the `tops` lies at its own absolute path
    tops: list[str]
    environment: dict[str, str]
    watched: bool  # the kernel reports each write
    vault: Vault
    has_secret_code: bool
    variables: tuple[str, ...] = ()  # those of the environment that name a folder, as a flag may

    def adapt_python(self, patches: Patches) -> None:
        """Hide from this process how the folder differs from the user's."""
        from trialrun._exec.workdir.inside import interruptions, walking

        if self.watched:
            interruptions.defer_signals()
        walking.follow_in_python(patches)
        if self.has_secret_code:
            write_no_bytecode()
        hide_vault(self.vault.folder, self.tree)
