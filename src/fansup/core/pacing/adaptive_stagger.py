"""Finding a limit on starts: on bursts of them, or on how many one-request agents run at once.

Both refuse an agent's first request. Too many such refusals for chance begin a search: one start at a
time, after ever longer quiet. Suppose that 3 starts were accepted, and the next one only 12 s after the
first. Then starts go 4 s apart, and the gap shrinks until it fails, to rest just above that. If the search
ended only when fewer were running, that number is a ceiling too, until trials above it are accepted.
"""

import math
from itertools import dropwhile, islice
from statistics import median_low

from msgspec import Struct, field

from fansup.core.pacing import tuning
from fansup.core.pacing.random_refusals import Noise


class StartRecord(Struct):
    at: float
    beside: int
    """How many other agents the provider was serving at this start."""
    trial: bool
    well_spaced: bool
    """The start came long enough after the last one that a refusal of it must be random."""
    refusals: int = 0
    accepted: bool = False


class Ceiling(Struct):
    cap: int
    spacing: float
    """A trial start above the cap waits this long, so that a limit on bursts cannot refuse it."""
    next_trial: int = 0
    trial_every: int = tuning.TRIAL_EVERY[0]
    passed: int = 0
    misses: int = 0

    def refuse_trial(self, noise: float) -> None:
        self.misses += 1
        if noise**self.misses < tuning.TRIAL_DOUBT:
            self.next_trial, self.passed, self.misses = self.trial_every, 0, 0
            self.trial_every = min(2 * self.trial_every, tuning.TRIAL_EVERY[1])


class Spaced(Struct, tag=True):
    gap: float
    rest: float
    """The gap shrinks quickly toward this value, which is just above the last gap that was refused."""
    burst: int = 1
    """How many starts the provider took at once."""
    served_every: float = tuning.LONGEST_GAP
    """A gap that the provider has kept up with."""
    noise: float = 1
    """The noise that was known when the gap was chosen."""
    calm: int = 0
    ceiling: Ceiling | None = None

    @property
    def widest(self) -> float:
        return min(tuning.SLOWEST * self.served_every, tuning.LONGEST_GAP)

    def widen(self, failed: float, at_least: float) -> None:
        if tuning.MARGIN * failed > self.widest:
            self.served_every *= tuning.DISTRUST
        self.rest, self.calm = min(tuning.MARGIN * failed, self.widest), 0
        self.gap = min(max(at_least, tuning.MARGIN * self.rest), self.widest)

    def relax(self, trial: bool) -> None:
        """Shorten the gap a little, because a start was accepted."""
        self.calm += 1
        least, most = tuning.DESCENT
        creep = tuning.CREEP * (1 + (self.calm / tuning.BOLD_AFTER) ** 3)
        self.rest *= 1 - min(least, creep)
        # A gap that is too short shows only after a whole burst, so the descent takes about two.
        self.gap -= max(least, min(most, 0.5 / self.burst)) * (self.gap - self.rest)
        if ceiling := self.ceiling:
            ceiling.next_trial -= 1
            ceiling.cap, ceiling.passed = ceiling.cap + trial * 2**ceiling.passed, ceiling.passed + trial
            self.ceiling = None if ceiling.passed == tuning.TRIALS_TO_REFUTE else ceiling


class Searching(Struct, tag=True):
    before: Spaced | None
    since: int
    """The first start under the settings that failed."""
    beside: int
    failed_gap: float
    quiet: float
    resume_at: float
    outage: bool = False
    misses: int = 0


class StartLimiter(Struct):
    mode: Searching | Spaced | None = None
    noise: Noise = field(default_factory=Noise)
    history: dict[int, StartRecord] = {}
    count: int = 0
    epoch: int = 1
    """The first start since the mode last changed. Verdicts on earlier ones cause no further change."""
    throttled: int = 0
    """The start from which the bucket's rate is being measured."""

    @property
    def spaced(self) -> Spaced | None:
        """What has been learnt, also while a search is under way."""
        return self.mode.before if isinstance(self.mode, Searching) else self.mode

    def enter(self, mode: Searching | Spaced | None) -> None:
        self.mode, self.epoch = mode, self.count + 1

    def started(self, now: float, beside: int) -> int:
        """Record a start, and return the number by which `accepted` and `refused` name it."""
        mode, trial, well_spaced = self.mode, False, self.mode is None
        if isinstance(mode, Spaced):
            trial = bool(mode.ceiling and beside >= mode.ceiling.cap)
            well_spaced = (
                not trial and now - self.history[self.count].at >= tuning.WELL_SPACED * mode.served_every
            )
        self.count += 1
        self.history[self.count] = StartRecord(now, beside, trial, well_spaced)
        self.history.pop(self.count - tuning.HISTORY, None)
        return self.count

    def accepted(self, number: int) -> None:
        if (start := self.history.get(number)) is None or start.accepted:
            return
        start.accepted = True
        self._sample(number)
        if number >= self.epoch and isinstance(self.mode, Searching):
            self.enter(self._conclude(self.mode, start))
        elif number >= self.epoch and isinstance(self.mode, Spaced):
            self.mode.relax(start.trial)

    def refused(self, number: int, now: float, throttled: bool) -> None:
        if (start := self.history.get(number)) is None:
            return
        start.refusals, start.well_spaced = start.refusals + 1, start.well_spaced and not throttled
        self._sample(number)
        for later in self._since(number + 1) if start.refusals == 1 else ():
            later.beside -= 1
        if number < self.epoch:
            return
        if isinstance(mode := self.mode, Searching):
            if start.refusals == 1:
                mode.outage = mode.quiet == tuning.LONGEST_GAP
                mode.quiet = min(mode.quiet * tuning.QUIET_GROWTH, tuning.LONGEST_GAP)
                mode.resume_at = start.at + mode.quiet
                mode.misses += 1
        elif throttled:
            self._measure_bucket(number, mode)
        elif start.trial and mode and (ceiling := mode.ceiling):
            ceiling.refuse_trial(self.noise.share)
        elif run := self._run_beyond_chance(self.epoch):
            failed = self._failed_gap(mode, run[-1]) if mode else 0
            beside = median_low(other.beside for other in run)
            quiet = max(2 * (mode.gap if mode else 0), now - start.at)
            resume_at = self.history[self.count].at + quiet
            self.enter(Searching(mode, self.epoch, beside, failed, quiet, resume_at))

    def _failed_gap(self, mode: Spaced, refused: StartRecord) -> float:
        """The gap that was too short. Gaps shrink at each start, so this is the mean over the last burst."""
        before = [start.at for start in self._since(self.epoch) if start.at < refused.at][-mode.burst :]
        if not before:
            return mode.rest  # The provider had not yet got over the last trouble.
        mean = (refused.at - before[0]) / len(before)
        return mean if mean < tuning.SLOWEST * mode.gap else mode.gap

    def refused_midway(self) -> None:
        """An agent at work was refused. That may show that a search began for no more than noise."""
        self.noise.add(True)
        self.noise.midway = True
        self._reconsider()
        if isinstance(self.mode, Searching) and not self._run_beyond_chance(self.mode.since):
            self.enter(self.mode.before)

    def _since(self, first: int) -> list[StartRecord]:
        return [
            self.history[n] for n in range(max(first, self.count - len(self.history) + 1), self.count + 1)
        ]

    def _sample(self, number: int) -> None:
        """Sample the random refusals. A limit refuses starts in a row, so use only those after a success."""
        for later in number, number + 1:
            earlier, start = self.history.get(later - 1), self.history.get(later)
            clean = earlier and earlier.accepted and not earlier.refusals
            if clean and start and start.well_spaced and (start.accepted or start.refusals):
                start.well_spaced = False
                self.noise.add(start.refusals > 0)
        self._reconsider()

    def _reconsider(self) -> None:
        """Drop the learnt gap if well-spaced starts are refused too, because it is then not helping."""
        if self.spaced and self.noise.share > self.spaced.noise + tuning.MORE_NOISE:
            self.enter(None)

    def _run_beyond_chance(self, first: int) -> list[StartRecord]:
        """The latest refused starts, if they are too many for chance.

        Refusals come back sooner than answers, so starts count in their own order, up to the last refused.
        """
        newest_first = (start for start in reversed(self._since(first)) if not start.trial)
        starts = list(islice(dropwhile(lambda start: not start.refusals, newest_first), tuning.LONGEST_RUN))
        most, length, refused, accepted = tuning.BEYOND_CHANCE, 0, 0, 0
        for count, start in enumerate(starts, 1):
            refused, accepted = refused + start.refusals, accepted + (start.accepted or not start.refusals)
            most, length = max((most, length), (self.noise.surprise(refused, accepted), count))
        return [start for start in starts[:length] if start.refusals]

    def _conclude(self, search: Searching, start: StartRecord) -> Spaced | None:
        at_ceiling = start.beside < search.beside and not self.noise.midway
        if search.outage and not at_ceiling:
            return search.before
        served = [other for other in self._since(search.since) if other.accepted and other is not start]
        every = (start.at - served[0].at) / len(served) if served and not search.outage else 0
        if search.since == 1 and self.count < tuning.HISTORY and not self.noise.midway:
            self.noise = Noise()  # The first burst arrives out of order, and so looks like noise.
        if (mode := search.before) is None:
            # A limit that took N starts within its window needs no gap near 2 / N of the longest window.
            lately = sum(other.at > served[-1].at - tuning.LONGEST_GAP for other in served)
            enough = min(every or math.inf, 2 * tuning.LONGEST_GAP / max(lately, tuning.FEWEST_REFUSALS))
            mode = Spaced(0, 0, max(1, sum(not other.refusals for other in served)), enough, self.noise.share)
        mode.ceiling = (
            Ceiling(search.beside, min(tuning.WELL_SPACED * every, mode.widest)) if at_ceiling else None
        )
        if self.noise.midway and search.failed_gap:
            # The agents' own retries drew the search out, so `every` overstates the gap that is needed.
            every = min(every, tuning.AFTER_RETRIES * search.failed_gap)
        if not search.outage:
            # If the first try was accepted, the old gap was nearly right, and needs only a margin.
            mode.widen(search.failed_gap, 0 if mode.rest and not search.misses else every)
        return mode

    def _measure_bucket(self, number: int, mode: Spaced | None) -> None:
        """A 429 means that the bucket is empty, so the starts accepted between two give its rate."""
        if self.throttled not in self.history:
            self.throttled = number
        served = sum(not self.history[n].refusals for n in range(self.throttled, number))
        if served >= tuning.FEWEST_REFUSALS:
            every = (self.history[number].at - self.history[self.throttled].at) / served
            # A slack stretch makes the rate seem far lower, so it takes several to go far.
            gap = min(
                tuning.THROTTLED_GAP * every,
                max(tuning.BLIND_GAP, tuning.STEEPEST_RISE * mode.gap if mode else 0),
            )
            self.mode, self.throttled = Spaced(gap, gap, served_every=every), number
