"""The heuristic numbers of the encoder and its tightening, each with its reason.

None can make a model wrong: they trade the time to build it against the time to solve it. Work is
counted in the operations of a `Deadline`, of which a core does about 1e10 in a second. The numbers
that exactness rests on are in `lp/tolerances.py`, `lp/trust.py` and `encode/safety.py`.
"""

# Tightening by LP

LP_WORK = 1e10
"""The most that "auto" spends. Past a second, further LPs rarely save as much in the solve."""
LP_WORK_PER_GAIN = 2e9
"""What "auto" spends for each whole range that it has cut off, so that idle LPs stop early."""
INPUT_BOX_WORK = 5e10
"""For shrinking a box to fit linear constraints. It is generous, as the box may be unbounded."""
INPUT_BOX_SHARE = 0.25
"""The share of a deadline for that, which leaves most of the time for the units."""
SMALL_PLANT = 32
"""With so few inputs and outputs, the outputs are tightened too: often they feed the next copy."""
FEW_INPUTS_UNDER_CUTOFF = 32
"""So few inputs are tightened under a cutoff too, which then narrows every unit after them."""

# Tightening by splitting the box

SPLIT_MOST_INPUTS = 16
"""With more free inputs, a few hundred parts are each about as wide as the whole box."""
SPLIT_FEWEST_UNITS = 24
"""A solver settles fewer binaries sooner than splitting could remove any."""
SPLIT_LARGEST_PROGRAM = 20_000
"""With more values, one round of splits costs more than the whole budget."""
SPLIT_SAMPLES = 512
"""Points whose values show how much of a unit's range is only slack in its bounds."""
SPLIT_BATCH = 48
"""Enough for a batch to outweigh Python's overhead, and few enough to follow the worst parts."""
SPLIT_FEWEST_ROUNDS = 5
"""Fewer rounds remove no binary, so splitting is not begun unless these are affordable."""
SPLIT_WORTHWHILE, SPLIT_SETTLED = 8.0, 3.0
"""The slack, in whole ranges of a unit, above which splitting starts and at which it stops."""
SPLIT_WORK_PER_SLACK, SPLIT_MOST_WORK = 3.5e8, 2e10
"""What splitting may spend for each whole range of slack, and in all."""

# Substituting stable units

SAMPLED_ROWS = 24
"""Later rows on which the nonzeros of both choices are counted. Counting all would cost more."""
ROW_COST = 40
"""A solver takes about as long over one more row and column as over this many nonzeros."""
LARGEST_FORM = 3_000_000
"""With more nonzeros, multiplying a form out takes longer than it could save."""
LONG_SUM = 16
"""A residual sum with more terms for each element may get columns, or it grows with the depth."""

# Maxima

WIDEST_COMPARED_GROUP = 64
"""Candidates are compared in pairs, whose number grows with the square of a group's size."""
MOST_COMPARED_ENTRIES, COMPARED_ENTRIES_AT_ONCE = 30_000_000, 2_000_000
"""These keep the comparison of the candidates' forms within about a second and 100 MB."""

# Ideal cuts

CUT_ROUNDS = 3
"""Later rounds make the LP denser and hardly move its bound."""
SEPARATED_OUTPUTS = 10
"""The outputs whose extremes are the points to cut off, since the objective is not known yet."""
LEAST_CUT_VIOLATION = 1e-4
"""A cut that is violated by less is lost in a solver's tolerances."""

# The MILP as a method of the search

MOST_SEARCH_NONZEROS = 3_000_000
"""A solver needs minutes and gigabytes for the first LP of a larger model."""
FIRST_TRY_SECONDS, FIRST_DECISION_SECONDS = 0.08, 0.5
"""The first try is for the models that presolve and cuts settle at the root. A decision gets
longer, as it has only an answer or nothing to show for a try."""
SECOND_TRY_SECONDS, TRY_GROWTH = 1.2, 4
"""A solver cannot resume, so each try is so much longer that the earlier ones hardly count."""
TIGHTENING_SHARE = 0.25
"""The share of a try for each round of tightening. The bounds are kept for the later tries."""
ENCODINGS_PER_TRY = 4
"""A try lasts at least so many encodings, or it would do nothing but build models."""
DECISION_SHARE, LARGE_DECISION_SHARE, FEW_UNITS = 0.5, 0.03, 150
"""The MILP's claim on the time in verification, where it rarely wins with more unstable units."""
SOLVER_GAP_USED = 0.8
"""The share of the gap that a solver is asked for, which leaves some for replaying its point."""
CUTOFF_ROOM = 10
"""A cutoff lies this many gaps below the best point, which so stays well inside the model."""
FOLDED_SLOPE_STEPS = 16
"""Steps on the slopes that tighten a folded network before each try."""
WIDEST_FOLDED_POOL = 4
"""Folding turns a wider pool into a tournament, whose relaxation is weaker than the encoder's."""
