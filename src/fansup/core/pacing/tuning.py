"""Every constant of the pacing. Each comment ends with the scenario of `make bench` that needs it."""

# Telling a limit from random refusals (random_refusals.py).
USUAL_NOISE, USUAL_WEIGHT = 0.02, 10  # The first guess, and how many samples it is worth: 5% random 529s.
NOISE_MEMORY = 0.99  # The weight that earlier samples keep at each new one: spells of 529s.
MOST_NOISE = 0.7  # A limit that was missed must not pass for noise for good: bursts, refusals not counted.
BEYOND_CHANCE = 7.0  # The log of the odds against chance, about 1,100 to 1: 50% random 529s.
FEWEST_REFUSALS, LONGEST_RUN = 3, 13  # How many starts are weighed together: bursts.
MORE_NOISE = 0.12  # A gap is dropped if the noise turns out that much higher: 50% random 529s.

# Searching for a limit on starts, and living within it (starts.py).
HISTORY = 128  # Starts that are remembered, which is more than a window holds: 15 to 40 requests a minute.
QUIET_GROWTH = 1.8  # Each refused start of a search lengthens the next wait by this: bursts.
LONGEST_GAP = 60.0  # Providers count by the minute at most, so longer trouble teaches no gap: outage.
MARGIN = 1.06  # The gap comes to rest this far above one that failed: bursts, refusals counted.
DESCENT = 0.04, 0.3  # The bounds of the share by which a start brings the gap nearer its rest: bursts.
CREEP, BOLD_AFTER = 0.0001, 130  # The rest sinks, and ever faster after that many starts: token bucket.
WELL_SPACED = 1.1  # A gap this far above what the provider served is not to blame: 50% random 529s.
SLOWEST = 1.5  # The widest gap, as a multiple of what the provider served: 50% random 529s.
AFTER_RETRIES = 1.2  # The most that one search widens the gap of agents that retry: bursts, refusals counted.
DISTRUST = 1.25  # The widest gap grows by this when it fails too: 15 to 40 requests a minute.
TRIAL_EVERY = 12, 128  # Accepted starts between refused trials above a ceiling, first and at most: ceiling.
TRIAL_DOUBT = 0.08  # A trial is repeated while chance explains its refusals this well: 50% random 529s.
TRIALS_TO_REFUTE = 3  # That many accepted trials in a row show that there is no ceiling: bursts.
THROTTLED_GAP, STEEPEST_RISE = 0.97, 3  # Over a bucket's own gap, and over the last one: token bucket.

# Capping agents that make many requests (adaptive_cap.py).
ROUND = 60  # The fewest served requests that a measurement rests on: requests at once.
FIRST_CUT = 0.16  # The share of time that retries must waste before any cut: random 529s.
HEADROOM, SPARE = 0.04, 0.6  # A share and a number of agents beyond those at work: requests at once.
GROWTH = 0.07  # More headroom for each further round without waste: spells of 529s.
THROTTLE_WEIGHT = 2  # A 429 is no accident, so its wait counts double: input tokens a minute.
AUDIT_AT = 0.75  # A cut is judged once this share of the agents is left: 70% random 529s.
CLEARLY_FEWER = 0.6  # A cut is kept once refusals have fallen to this share: input tokens a minute.
FADE = 0.98  # What is left of the background after each round: requests at once, and spells.

# Starting before the provider has said anything (pacer.py).
BLIND_STARTS, BLIND_GAP = 4, 0.1  # More starts than that without a verdict come this far apart: bursts.
PATIENCE, LONGEST_START_UP = 5.0, 30.0  # How long a refusal may take, until TIMED were timed: uneven runs.
TIMED = 8
