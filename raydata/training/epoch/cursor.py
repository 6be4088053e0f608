"""The cursor knows which pass comes next, and saves and loads the state that resumes it."""

import operator
from collections.abc import Mapping
from typing import Any

from raydata.core.errors import UsageError
from raydata.training.epoch.plan import EpochPlan, Leg, Position
from raydata.training.epoch.schedule import Ranks, Schedule
from raydata.training.epoch.shuffled_plan import ShuffledPlan
from raydata.training.epoch.streamed_plan import StreamedPlan

State = dict[str, Any]


class EpochCursor:
    """Each `Loader` and `EpochSampler` has one. A *pass* is one loop over its batches."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.start = Position()  # of the latest pass, or of the next if none has `begun` there
        self.begun = False
        self.steps = 0  # batches that the latest pass has given
        self.program_sets_epochs = False  # so that a pass does not move on to the next
        self.loaded_state: Mapping[str, Any] | None = None
        self._plan: EpochPlan | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plan": None}

    def plan(self, ranks: Ranks | None = None) -> EpochPlan:
        """Return the plan from `start` on. A pass that has begun keeps its ranks."""
        ranks = ranks or (self._plan.ranks if self._plan and self.begun else self.schedule.ranks())
        if self._plan is None or (self._plan.start, self._plan.ranks) != (self.start, ranks):
            self._plan = None  # its order is freed before the next one is made
            self._plan = self._new_plan(self.start, ranks)
        return self._plan

    def _new_plan(self, start: Position, ranks: Ranks) -> EpochPlan:
        """An epoch that was begun in one kind of order is finished in it."""
        schedule, shards = self.schedule, self.schedule.dataset.shard_sizes
        if schedule.steps:
            return StreamedPlan(schedule, start, ranks, start.legs or _legs(self.loaded_state))
        if start.legs or (shards and shards.remote and not start.seen):
            return StreamedPlan(schedule, start, ranks, start.legs)
        return ShuffledPlan(schedule, start, ranks)

    def steps_per_epoch(self, ranks: Ranks | None = None) -> int:
        """Count the batches of this epoch from its start, wherever the pass begins."""
        if not (self.start.seen or self.start.finished):
            return len(self.plan(ranks))
        return len(self._new_plan(Position(self.start.epoch), ranks or self.schedule.ranks()))

    def move(self, start: Position) -> None:
        self.start, self.begun, self.steps = start, False, 0

    def set_epoch(self, epoch: int) -> None:
        """Go to an epoch. In its own epoch a loaded state keeps its place, even the very end."""
        epoch = operator.index(epoch)
        if epoch == self.start.epoch:
            self.begun = False
        else:
            loaded = self.loaded_state or {}
            at_end = loaded.get("ended") and loaded["epoch"] == self.start.epoch and not self.begun
            self.move(Position(epoch, finished=bool(at_end) and epoch == self.start.epoch - 1))

    @property
    def upcoming(self) -> Position:
        """The next pass starts at this position."""
        if self.program_sets_epochs or not self.begun:
            return self.start
        return Position(self.start.epoch + (not self.schedule.evaluate))

    def begin(self, ranks: Ranks | None = None) -> EpochPlan:
        """Begin the next pass, and return its plan."""
        self._move_to_next_pass()
        plan = self.plan(ranks)
        self.begun = True
        if not self.schedule.evaluate:
            plan.dataset.begin_pass(plan.start.epoch)
        return plan

    def _move_to_next_pass(self) -> None:
        self.move(self.upcoming)

    def state(self, steps: int) -> State:
        """Return the state after `steps` batches of the latest pass. All ranks have the same."""
        plan, data = self.plan(), self.schedule.dataset
        at = plan.after(steps)
        state: State = {
            "epoch": at.epoch + (at.finished and not self.schedule.evaluate),
            "seen": sum(at.seen),
            "samples": len(data),
            "seed": data.order_seed,
            "windows": plan.shard_groups,  # under the name that saved states have
            "round_size": plan.round_size,
            "data": data.fingerprint,
        }
        if sampling := self.schedule.sampling:
            state["sampling"] = sampling
        if len(at.seen) > 1:
            state["lanes"] = list(at.seen)
        if at.legs:
            state["legs"] = list(map(list, at.legs))
        return state

    def current_state(self) -> State:
        state = self.state(self.steps)
        return state | {"ended": True} if state["epoch"] > self.start.epoch else state

    def load(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or {"epoch", "seen"} - set(state):
            raise UsageError(f"This is not what a loader's state_dict() gives: {state!r:.80}")
        start = Position(int(state["epoch"]))
        if state["seen"] or state.get("legs"):
            self._check(state)
        if state["seen"]:
            seen = tuple(map(int, state.get("lanes") or [state["seen"]]))
            start = Position(start.epoch, seen, int(state["windows"]), legs=_legs(state))
        self.move(start)
        self.loaded_state, self._plan = dict(state), None

    def _check(self, state: Mapping[str, Any]) -> None:
        """Refuse a state whose place would mean other samples here."""
        data, sampling = self.schedule.dataset, self.schedule.sampling
        now = {"samples": len(data), "seed": data.order_seed, "sampling": sampling}
        if "round_size" not in state:  # an older state, which does not record `evaluate`
            del now["sampling"]
        if "data" in state:
            now["data"] = data.fingerprint
        for name, value in now.items():
            if (then := state.get(name, "")) == value:
                continue
            found = f"with {name} {then!r}, and this dataset has {value!r}"
            if name == "data":
                found = "of other rows, or of the same datasets in another order"
            raise UsageError(
                f"The checkpoint is from the middle of {'an epoch' if state['seen'] else 'a run'} "
                f"{found}. To go on with the next epoch, call "
                f"set_epoch({state['epoch'] + bool(state['seen'])}) in place of load_state_dict."
            )


def _legs(state: Mapping[str, Any] | None) -> tuple[Leg, ...]:
    return tuple(Leg(*leg) for leg in (state or {}).get("legs", ()))
