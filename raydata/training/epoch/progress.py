"""Which pass comes next, and the state that resumes it. `Loader` and `EpochSampler` share this."""

import operator
from collections.abc import Mapping
from typing import Any

from raydata.core.errors import UsageError
from raydata.training.compat import frameworks
from raydata.training.epoch.order import Plan, Position, Ranks, Schedule

State = dict[str, Any]


class Progress:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.start = Position()  # of the latest pass, or of the next if none has `begun` there
        self.begun = False
        self.steps = 0  # batches that the latest pass has given
        self.held = False  # passes stay in their epoch, since the program sets each
        self.loaded: Mapping[str, Any] | None = None
        self._followed_lightning = False
        self._resumed: frameworks.LightningProgress | None = None
        self._plan: Plan | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plan": None}

    def plan(self, ranks: Ranks | None = None) -> Plan:
        ranks = ranks or (self._plan.ranks if self._plan and self.begun else self.schedule.ranks())
        if self._plan is None or (self._plan.start, self._plan.ranks) != (self.start, ranks):
            self._plan = None  # its order is freed before the next one is made
            self._plan = Plan(self.schedule, self.start, ranks)
        return self._plan

    def whole_steps(self, ranks: Ranks | None = None) -> int:
        """The batches of this epoch, counted from its start."""
        if not (self.start.seen or self.start.finished):
            return len(self.plan(ranks))
        return len(Plan(self.schedule, Position(self.start.epoch), ranks or self.schedule.ranks()))

    def move(self, start: Position) -> None:
        self.start, self.begun, self.steps = start, False, 0

    def set_epoch(self, epoch: int) -> None:
        """A loaded state keeps its place in its own epoch, even if that place is the very end."""
        epoch = operator.index(epoch)
        if epoch == self.start.epoch:
            self.begun = False
        else:
            loaded = self.loaded or {}
            at_end = loaded.get("ended") and loaded["epoch"] == self.start.epoch and not self.begun
            self.move(Position(epoch, finished=bool(at_end) and epoch == self.start.epoch - 1))

    @property
    def upcoming(self) -> Position:
        if self.held or not self.begun:
            return self.start
        return Position(self.start.epoch + (not self.schedule.evaluate))

    def announce(self) -> None:
        """Call when a pass is asked for. By its first batch, Lightning has reset its counters."""
        if not (self._followed_lightning or self._resumed):
            trainer = frameworks.lightning_progress()
            self._resumed = trainer if trainer and trainer.resuming else None

    def begin(self, ranks: Ranks | None = None) -> Plan:
        self.move(self.upcoming)
        if not (self._followed_lightning or self.schedule.evaluate):
            self._follow_lightning()
        plan = self.plan(ranks)
        self.begun = True
        return plan

    def _follow_lightning(self) -> None:
        """Lightning loads a loader's state only from some checkpoints, and a sampler's never."""
        if (now := frameworks.lightning_progress()) is None:
            return
        self._followed_lightning, trainer = True, self._resumed or now
        epoch, steps = trainer.place(whole := self.whole_steps())
        if now.epochs > trainer.epochs:  # it has gone on to the next epoch without a batch
            epoch, steps = now.epochs, 0
        if self.loaded is None:
            if steps or not self.held:
                self.move(Position(epoch))
                self.move(self.plan().after(steps))
        elif self.loaded.get("ended") and steps:  # it expects more of the epoch that is over
            self.move(Position(self.loaded["epoch"] - 1, finished=True))
        elif self.start.seen and trainer.at_last_batch:  # `limit_train_batches` ended that epoch
            self.move(Position(self.start.epoch + 1))
        elif self.start.seen and self.loaded.get("round_size", 0) < self.plan().round_size:
            if trainer.steps + len(self.plan()) <= whole:
                return
            raise UsageError(
                "Lightning counts batches itself, and would cut this epoch short now that a step "
                "takes more samples. Resume with the same devices and batch size, or from a "
                "checkpoint at the end of an epoch."
            )

    def state(self, steps: int) -> State:
        """After `steps` batches of the latest pass. Every rank has the same state."""
        plan, data = self.plan(), self.schedule.dataset
        at = plan.after(steps)
        state: State = {
            "epoch": at.epoch + (at.finished and not self.schedule.evaluate),
            "seen": sum(at.seen),
            "samples": len(data),
            "seed": data.view.seed,
            "windows": plan.shard_groups,  # under the name that saved states have
            "round_size": plan.round_size,
        }
        if sampling := self.schedule.sampling:
            state["sampling"] = sampling
        if len(at.seen) > 1:
            state["lanes"] = list(at.seen)
        return state

    def current_state(self) -> State:
        state = self.state(self.steps)
        return state | {"ended": True} if state["epoch"] > self.start.epoch else state

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or {"epoch", "seen"} - set(state):
            raise UsageError(f"This is not what a loader's state_dict() gives: {state!r:.80}")
        start = Position(int(state["epoch"]))
        if state["seen"]:
            data, sampling = self.schedule.dataset, self.schedule.sampling
            now = {"samples": len(data), "seed": data.view.seed, "sampling": sampling}
            if "round_size" not in state:  # an older state, which does not record `evaluate`
                del now["sampling"]
            for name, value in now.items():
                if (then := state.get(name, "")) != value:
                    raise UsageError(
                        f"The checkpoint is from the middle of an epoch with {name} {then!r}, "
                        f"and this dataset has {value!r}."
                    )
            seen = tuple(map(int, state.get("lanes") or [state["seen"]]))
            start = Position(start.epoch, seen, int(state["windows"]))
        self.move(start)
        self.loaded = dict(state)
