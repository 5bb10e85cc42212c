"""A recording that goes on until its profile has what a test needs, however slow the machine."""

from collections.abc import Callable, Sequence
from typing import Any

from .lab import Lab
from .processes import wait_until
from .recorded_host import ROOMY
from .runtimes import Profile, keep_up, read_profile

Condition = Callable[[Profile], object]


class LiveRecording:
    def __init__(self, lab: Lab, *flags: object, command: Sequence[object] = ()) -> None:
        self.collector = lab.collector()
        self.status = None if command else 0  # the agent passes on that of a command
        self.agent = lab.agent("alpha").start_recording(
            "--chunk-seconds", 0.25, *ROOMY, *flags, to=self.collector, command=command,
            preexec_fn=None if command else keep_up)

    def wait(self, condition: Condition, **query: Any) -> Profile:
        """Asks the condition again whenever samples have arrived. The query is the API's."""
        seen = 0

        def satisfying() -> Profile | None:
            nonlocal seen
            before, seen = seen, self.collector.samples(**query)
            profile = read_profile(self.collector, **query) if seen > before else None
            return profile if profile and condition(profile) else None

        profile = wait_until(satisfying, "enough samples")
        assert profile
        return profile

    def stop(self) -> Profile:
        """Rare names arrive only now."""
        self.agent.stop(status=self.status)
        return read_profile(self.collector)

    def stop_when(self, condition: Condition) -> Profile:
        self.wait(condition)
        return self.stop()
