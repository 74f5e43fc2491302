"""The minimiser: from one failing input to the plainest that still fails, and the conditions that it needs.

It serves wrong answers, crashes, hangs and refusals alike, through one predicate. A condition is claimed only if
the input fails with it and is right without it: on several seeds where a recipe is built again, and on the very same
values where a finished call is changed.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..core.arrays import HALVES
from ..core.call import Call
from ..core.measure import CLEARLY
from ..core.supports import Supports
from ..core.traits import Recipe, Trait, of_case, other_than, without
from ..core.trial import Trial
from ..core.verdict import Cause, Obstacle, Symptom
from .boundary import Boundary, between, bisect, with_rule
from .experiments import Experiments
from .shrink import shrink

_EDGES = [2**power + step for power in range(1, 19) for step in (0, 1)]
_LEAST_ROUGH = 16  # below this size, a failure may come and go by chance
_MOST_WORK = 2**23  # for an experiment at larger sizes than the failure's


@dataclass(frozen=True, eq=False)
class Conditions:
    """What a failure needs. `trial` has all of it, and little else."""

    trial: Trial
    recipe: Recipe | None = None  # of that trial, unless it was cut down from a given call
    boundaries: tuple[Boundary, ...] = ()
    traits: tuple[Trait, ...] = ()
    undecided: tuple[Trait, ...] = ()  # to take these out gave no clear answer

    @property
    def needs_a_size(self) -> bool:
        """Whether some boundary says more than that the input must not be tiny."""
        return not all(each.is_slight for each in self.boundaries)


@dataclass
class Minimiser:
    """The search for one failure."""

    experiments: Experiments
    plain: Recipe  # the sizes and settings that it moves towards
    is_known: Callable[[Trial], bool] = lambda trial: False  # whether an earlier finding accounts for a failure
    needs_gradient: bool = False  # whether an answer without one counts as none, where the failure is a refusal
    _passed: dict[str, bool | None] = field(default_factory=dict)

    def minimise(self, source: Recipe | Call) -> Conditions:
        """Take the failure apart, through a recipe that has the traits which the input shows.

        Those include traits that its sizes or other traits bring about, as two classes do repeated labels. A user's
        own batch is cut down in place, unless the recipe shows that it needs some size.
        """
        failed = self.experiments.about
        recipe = source if isinstance(source, Recipe) else Recipe.like(source.case)
        seen = tuple(trait for trait in self.experiments.caller.traits if not trait.usual and trait.shows(failed.call))
        batch = max([recipe.batch, *(trait.samples for trait in seen)])
        like = replace(
            recipe.at({failed.call.case.batch_name: batch}), traits=tuple(dict.fromkeys([*recipe.traits, *seen]))
        )
        conditions = self._of_recipe(like) or self._of_recipe(recipe)
        if conditions and (conditions.needs_a_size or not failed.call.case.given.private):
            return conditions
        return self.of_call(failed)

    # The predicate

    def fails(self, other: Trial) -> bool | None:
        """True if another trial fails too, False if it is rid of the failure, and None if that is unclear.

        To be rid of it takes a jump too large for an error that hovers around its budget. A hang says nothing about
        a wrong value, nor a wrong value about a hang.
        """
        failed = self.experiments.about
        if self.experiments.plain_forms:  # the failure is that there was no answer
            if other.obstacle in (Obstacle.SKIPPED, Obstacle.OUTSIDE, Obstacle.STOPPED):
                return None
            return not (other.answered or other.failed) or (self.needs_gradient and bool(other.result.no_gradient))
        if other.failed and self.is_known(other):
            part = other.parts.get(failed.failure.output.name) if failed.failure.output else None
            return False if part and not part.outside else None
        if other.failed:
            alike = (other.failure.symptom is Symptom.HANG) == (failed.failure.symptom is Symptom.HANG)
            clear = other.ratio >= min(failed.ratio, 10) / 2
            return True if alike and clear and other.call.risky <= failed.call.risky else None
        least, jump = (2, 4) if self.experiments.dtype in HALVES else (CLEARLY, 10)  # a half output uses more budget
        was_judged = other.right and not (failed.failure.in_gradient and other.forward_only)
        return False if was_judged and failed.ratio > max(least, jump * other.ratio) else None

    def _seeds(self, recipe: Recipe, most: int, first: int = 0) -> list[Recipe]:
        """The recipe on `most` seeds, or on fewer where it is costly. None at all if it cannot be built as it is."""
        experiments = self.experiments
        if experiments.inside(recipe) != recipe:
            return []
        if experiments.about.result.fatal or experiments.plain_forms:
            return [recipe]
        work = experiments.caller.checks.work(recipe.sizes)
        count = max(most // (1 if work < 5e4 else 2 if work < 2e6 else 4), 1)
        return [replace(recipe, seed=recipe.seed + first + each) for each in range(count)]

    def _try(self, recipe: Recipe) -> tuple[bool | None, Trial | None]:
        """Whether it fails, with the trial if so. An input that does not fail is run only once."""
        if (key := repr((str(recipe), recipe.settings, recipe.seed))) not in self._passed:
            if fails := self.fails(trial := self.experiments.run(recipe)):
                return True, trial
            self._passed[key] = fails
        return self._passed[key], None

    def _persists(self, recipe: Recipe, most: int = 4, first: int = 0) -> Trial | None:
        """A failing trial, if the recipe fails on most of its seeds. So no step is taken on a chance failure."""
        recipes = self._seeds(recipe, most, first)
        failing: list[Trial] = []
        needed = len(recipes) // 2 + 1
        for tried, each in enumerate(recipes, 1):
            failing += filter(None, self._try(each)[1:])
            if len(failing) == needed or tried - len(failing) > len(recipes) - needed:
                break
        return failing[0] if len(failing) == needed else None

    def _ever_fails(self, recipe: Recipe, most: int = 4, first: int = 0) -> bool | None:
        """True if the recipe fails on some seed, False if it is rid of the failure on all, and otherwise None."""
        recipes = self._seeds(recipe, most, first)
        answers = (self._try(each)[0] for each in recipes)
        return next((each for each in answers if each is not False), False) if recipes else None

    # A recipe

    def _of_recipe(self, wanted: Recipe) -> Conditions | None:
        """None if the failure needs the very values that it was found on."""
        recipe = self.experiments.inside(wanted)
        if recipe is None or not (trial := self._persists(recipe)):
            return None
        for _ in range(2):  # a trait may hold a size up, and a size a trait
            for name in (*recipe.sizes, *recipe.settings):
                recipe, trial = self._first_that_persists(self._towards_plain(recipe, name), recipe, trial)
            for trait in recipe.traits:
                recipe, trial = self._first_that_persists([recipe.without(trait)], recipe, trial)

        boundaries: list[Boundary] = []
        for axis in recipe.sizes:
            if found := self._boundary(recipe, axis):
                boundary, trial = found
                recipe = recipe.at({axis: boundary.bad})
                boundaries = [boundary] if boundary.together_with else [*boundaries, boundary]
                if boundary.together_with:
                    break
        answers = {trait: self._ever_fails(recipe.without(trait)) for trait in recipe.traits}
        needed = tuple(trait for trait, fails in answers.items() if fails is False)
        # Settings and the dtype are changed in the finished call, which keeps its values. So are the traits that
        # its sizes imply, such as an empty target, unless a trait of the recipe accounts for the failure.
        others = [each for each in self._traits_of(trial.call) if not recipe.traits or _stays(each, recipe)]
        others = [each for each in others if not any(_are_alike(each, other) for other in needed)]
        _, more, undecided = self._take_out(trial, others, keep_all=True)
        moved = [without(trial.call, [trait]).case.sizes for trait in more]
        boundaries = [
            each for each in boundaries if all(sizes[each.axis] == recipe.sizes[each.axis] for sizes in moved)
        ]
        undecided += tuple(trait for trait, fails in answers.items() if fails is None)
        return Conditions(trial, recipe, tuple(boundaries), (*needed, *more), undecided)

    def _first_that_persists(self, candidates: Iterable[Recipe], recipe: Recipe, trial: Trial) -> tuple[Recipe, Trial]:
        return next(((each, other) for each in candidates if (other := self._persists(each))), (recipe, trial))

    def _towards_plain(self, recipe: Recipe, name: str) -> Iterator[Recipe]:
        """The plain value of a size or a setting, and then the round and odd sizes on the way back from that."""
        if name in recipe.sizes:
            plain, size = self.plain.sizes[name], recipe.sizes[name]
            on_the_way = [
                each for each in self._sizes_to_try(recipe, name) if min(plain, size) <= each <= max(plain, size)
            ]
            yield from (recipe.at({name: each}) for each in sorted(on_the_way, reverse=size < plain) if each != size)
        elif self.plain.settings.get(name, recipe.settings[name]) != recipe.settings[name]:
            yield recipe.at({name: self.plain.settings[name]})

    def _sizes_to_try(self, recipe: Recipe, axis: str, around: Iterable[int] = _EDGES) -> list[int]:
        """The allowed sizes nearest to these, from the plain one to a few times the failure's.

        A size that another axis forces is left out. With as many experts as k, say, there is no choice to get wrong.
        """
        checks, plain, size = self.experiments.caller.checks, self.plain.sizes[axis], recipe.sizes[axis]
        nearest = (
            self.experiments.inside(recipe.at({axis: each}))
            for each in (plain, *around)
            if each <= max(64, 4 * size, plain)
        )
        fitting = {
            each.sizes[axis]
            for each in nearest
            if each and checks.work(each.sizes) <= max(_MOST_WORK, checks.work(recipe.sizes))
        }

        def is_forced(at: int) -> bool:
            below, above = (checks.fit(recipe.at({axis: max(at + step, 1)}), Supports()).sizes for step in (-1, 1))
            return below[axis] > at or {**above, axis: size} != recipe.sizes

        return sorted(each for each in fitting if each >= min(plain, size) and (each == plain or not is_forced(each)))

    def _boundary(self, recipe: Recipe, axis: str) -> tuple[Boundary, Trial] | None:
        """Where on one axis the failure stops, with a trial just before that; None unless it stops suddenly."""
        size, among = recipe.sizes[axis], self.experiments.domain.allowed.get(axis)
        answers: dict[int, bool | None] = {size: True}
        is_fatal = self.experiments.about.result.fatal

        def fails_at(other: int) -> bool | None:
            if other not in answers:
                answers[other] = self._ever_fails(recipe.at({axis: other}), most=2)
            return answers[other]

        def sizes_where(answer: bool) -> set[int]:
            return {each for each in answers if answers[each] is answer}

        plain = self.plain.sizes[axis]
        for other in self._sizes_to_try(recipe, axis):
            if not is_fatal or min(plain, size) <= other <= max(plain, size):  # each failure would cost a process
                fails_at(other)
        if not (right := sizes_where(False)):
            return None
        lowest = min(sizes_where(True))
        below = sorted(each for each in right if each < lowest)
        good = below[-1] if below else min(right)
        nearest_wrong = min(sizes_where(True), key=lambda each: (each > good > lowest, abs(each - good)))
        good, bad = bisect(fails_at, good, nearest_wrong, among)
        skipped = (recipe.at({axis: each}) for each in between(good, bad, among, near=bad))
        buildable = next((each for each in skipped if self._seeds(each, 1)), None)
        is_sharp = not buildable or self.experiments.run(buildable).obstacle is Obstacle.REFUSED
        if not (trial := is_sharp and self._confirmed(recipe, axis, good, bad)):
            return self._rough_boundary(recipe, axis, below[-2:])

        power = max(2 ** (bad.bit_length() - 1), 8)
        nearby = [2 * bad - good, *(power + step for step in (2, 4, 8, 16, 32, 64, power // 2))]
        for other in [] if is_fatal else self._sizes_to_try(recipe, axis, nearby):
            fails_at(other)
        if above := [each for each in sizes_where(False) if each > max(sizes_where(True))]:
            spared, _ = bisect(fails_at, min(above), max(sizes_where(True)), among, guess=min(above))
            roomier = recipe.at({other: 2 * each for other, each in recipe.sizes.items()} | {axis: spared})
            if good < bad and self._persists(roomier):  # it was spared only for want of room on another axis
                answers.update(dict.fromkeys(each for each in sizes_where(False) if each >= spared))
        boundary = with_rule(axis, good, bad, sizes_where(False), sizes_where(True))
        at_good = recipe.at({axis: good})
        doubled = {other: at_good.at({other: 2 * each}) for other, each in recipe.sizes.items() if other != axis}
        traded = [
            other
            for other in doubled
            if boundary.is_threshold and not boundary.is_slight and self._persists(doubled[other])
        ]
        return replace(boundary, refuses_between=bool(buildable), together_with=tuple(traded)), trial

    def _confirmed(self, recipe: Recipe, axis: str, good: int, bad: int) -> Trial | None:
        """A failing trial, if on fresh seeds the recipe mostly fails at one size and never at the other.

        So a fault that merely grows likelier with the size is not taken for a threshold.
        """
        trial = self._persists(recipe.at({axis: bad}), most=8, first=4)
        return trial if trial and self._ever_fails(recipe.at({axis: good}), most=8, first=4) is False else None

    def _rough_boundary(self, recipe: Recipe, axis: str, right: list[int]) -> tuple[Boundary, Trial] | None:
        """For a fault that is rare just past its threshold: it gets more samples, and up to twice the size."""
        batch, inside = next(iter(recipe.sizes)), self.experiments.inside
        if axis != batch:
            recipe = inside(recipe.at({batch: max(recipe.batch, 4)})) or recipe
        doubled = [inside(recipe.at({axis: 2 * good + 1})) or recipe for good in right]
        for good, bad in itertools.product(right[::-1], sorted({each.sizes[axis] for each in (recipe, *doubled)})):
            if _LEAST_ROUGH <= good < bad <= 2.1 * good and (trial := self._confirmed(recipe, axis, good, bad)):
                return Boundary(axis, good, bad, over=good), trial
        return None

    # A finished call

    def of_call(self, trial: Trial) -> Conditions:
        """Shrink a call in place, and take out every trait that the failure does not need."""
        trial = shrink(
            self.experiments, trial, lambda other: bool(self.fails(other)) and other.failure == trial.failure
        )
        trial, needed, undecided = self._take_out(trial, self._traits_of(trial.call))
        return Conditions(trial, traits=needed, undecided=undecided)

    def _traits_of(self, call: Call) -> list[Trait]:
        """Those that can be taken out of a call, with each other declared value of a setting, and the dtype."""
        case, caller = call.case, self.experiments.caller
        declared = self.experiments.domain.without([*case.sizes, *caller.checks.settings]).allowed
        settings = [
            other_than(name, value, f"{name}={case.settings[name]}", f"{name}={value}", None, usual=True)
            for name, values in declared.items()
            for value in values[:4]
        ]
        dtype = of_case(
            f"{case.dtype} input",
            "the same values in float32",
            Cause.FLOAT_TYPE,
            shows=lambda each: each.dtype != "float32",
            remove=lambda each: each.cast("float32"),
            usual=True,
        )
        return [trait for trait in (*caller.traits, dtype, *settings) if trait.remove and trait.shows(call)]

    def _take_out(
        self, trial: Trial, traits: list[Trait], keep_all: bool = False
    ) -> tuple[Trial, tuple[Trait, ...], tuple[Trait, ...]]:
        """The trial without the traits that it does not need; those that it needs; and those that stay unclear."""
        needed: list[Trait] = []
        undecided: list[Trait] = []
        for trait in traits:
            changed = without(trial.call, [trait])
            repeats_one = any(_are_alike(trait, each) for each in needed)
            loses_one = not all(each.shows(changed) for each in needed if not each.usual)
            if changed is trial.call or trait.shows(changed) or repeats_one or loses_one:
                continue
            fails = self.fails(other := self.experiments.run(changed))
            if fails is False:
                needed.append(trait)
            elif fails is None and other.obstacle is not Obstacle.OUTSIDE:
                undecided.append(trait)
            elif fails and not (keep_all or _stays(trait, Recipe.like(trial.call.case))):
                trial = other
        return trial, tuple(needed), tuple(undecided)


def _are_alike(trait: Trait, other: Trait) -> bool:
    """Whether to name both as conditions would say one thing twice."""
    is_bare_setting = trait.cause is None and bool(trait.avoided_by)
    return (trait.cause is other.cause or is_bare_setting) and trait.avoided_by.keys() == other.avoided_by.keys()


def _stays(trait: Trait, recipe: Recipe) -> bool:
    """Whether it is a setting or a usual trait. Those are tested and left in, since a kernel may be built for them."""
    return trait.usual or any(name in recipe.settings for name in trait.avoided_by)
