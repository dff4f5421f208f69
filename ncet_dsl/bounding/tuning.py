"""The heuristic numbers of the bounds, each with its reason. None affects soundness.

Work is counted in multiplications, of which one core does about 1e10 in a second.
"""

# Descent on slopes and multipliers
MULTIPLIER_ADAM = (0.7, 0.95, 2.0)
"""Momentum, memory and lookahead. A bound has kinks, so short memories settle soonest."""
ALPHA_RATE = 0.2
"""A slope lies between 0 and 1, and should be able to cross that in a few steps."""
BETA_RATE = 0.2
"""The same for a split's multiplier, relative to the coefficient that reaches its unit."""
BETA_GROWTH_RATE = 0.3
"""The logarithm of how much all of a domain's split multipliers may grow in one step."""
MIX_RATE = 0.5
"""The same for the weight of one row of a case."""
RATE_DECAY = 0.93
"""Steps shrink to under half over a dozen, which is the usual length of a descent."""
CONSTRAINT_HANDICAP = 2.0
"""A constraint starts with this much less log-weight than the objective, as most are slack."""
MIX_RANGE = (-10.0, 25.0)
"""How far a log-weight may move: not so low that it cannot return, nor so high as to overflow."""
PASS_WORK, STEP_WORK, CURVE_WORK, ENCLOSING_PASSES = 2e6, 4e5, 1000, 8
"""For counting work: the Python of a folded pass and of one step of a program, the planes of one
element of a curve, and the passes that intervals and relaxations are worth."""

# Folded networks
MOST_FOLDED_WEIGHTS = 40_000_000
"""A larger matrix would take over a gigabyte with its copies, and seconds for each batch."""
FOLDING_ELEMENTS = 1 << 19
"""Rows are multiplied out in chunks of this many numbers, which stay in the cache."""
FOLDED_ROWS = 128
"""Rows that are bounded together. More gain nothing in BLAS."""
BOX_PASS_ELEMENTS = 1 << 14
"""The same for the pairs of a box and a unit, whose passes are limited by memory traffic."""
DEVICE_PAIRS, SPARSE_DOUBT = 1024, 8
"""A device takes so many times as many pairs. About one unit in so many is in doubt in a box."""
TILE_INPUTS = 192
"""The inputs in one tile: few enough that most units skip it, and enough for BLAS."""
DENSE_SHARE = 0.4
"""The share of non-zero weights above which one dense product is as fast as tiles."""
DERIVATIVE_ELEMENTS = 1 << 18
"""Derivatives are bounded in chunks of this many numbers."""
DERIVATIVE_WORK = 1e9
"""Past this, derivatives get interval bounds only."""
FIXING_PROGRESS = 0.98
"""Fixing monotone inputs stops after a round that leaves this share of them free."""

# Folding forwards
FORWARD_ADVANTAGE, LEAST_FORWARD_WORK = 8.0, 2e9
"""It is used where CROWN would take this many times the passes of the inputs alone, since each
unstable unit adds one more, and where CROWN would take long enough to matter."""
MOST_FORWARD_NUMBERS = 200_000_000
"""The coefficients of one value, which take 1.6 GB."""
FORWARD_BLOCK, FORWARD_ROWS = 32, 2048
"""Symbols that go through a step together, and units bounded on one copy of the network."""
DEVICE_FAN_IN = 20
"""A block goes to a device and back only for a map with more products in each element."""
FORWARD_STEPS = (1, 5)
"""The steps of descent for the units that are still in doubt, pass by pass. In a deep network
the second pass makes the difference between bounds that settle and bounds that explode."""
FORWARD_ERROR = 1e-4
"""With more rounding than this in its rows, relatively, the network is folded backwards."""

# Programs
MOST_FORM_NUMBERS = 1 << 24
"""Forward bounds are used only if the forms of one value take under about 130 MB."""
FORM_BLOCK, FORM_WORK = 1 << 17, 200
"""Forms are made in blocks of so many numbers, which stay in the cache, and the work of one."""
MOST_SPLIT_INPUTS = 1000
"""More are not split: one split costs all the bounds again, and gains next to nothing."""
FREE_SYMBOLS = 4
"""Forms of so few inputs cost next to nothing, and show which input a loose bound is due to."""
TIGHT_REMAINDER, BATCH_TIGHT_REMAINDER = 0.05, 0.3
"""With no more of its radius in the remainder, a forward bound gets no backward pass. The boxes of
a batch will be split again, so they take looser bounds."""
MOST_LOOSE_WORK = 2e6
"""If one slot would take more than this for each box, splitting is cheaper than backward passes."""
LEAST_SINGLE_WORK, LEAST_SINGLE_WIDTH = 1e7, 1e-4
"""Descent is in float32 if a pass takes this much, which repays one more in float64, and if the
box is this wide beside its ends, so that float32 can tell a better bound from a worse one."""
LEAST_TORCH_WORK = 1e11
"""So much work in convolutions repays the two seconds that it takes to load torch's kernels."""
HIDDEN_STEPS = 20
"""The steps of descent that alpha-CROWN takes for each intermediate bound."""
OUTPUT_STEPS = 40
"""The same for the outputs, which are few and matter most."""
ALPHA_RATES = (0.4, 0.02)
"""The first and last step of that descent: across half the range, and then a fine finish."""
ALPHA_ADAM = (0.6, 0.9)
"""Its momentum and memory."""
TUNED_VALUE_WORK = 5e7
"""A hidden value that takes more is tightened without descent when a user reads it."""
MOST_SLOT_WORK, SHORTER_REACHES = 2e11, (8, 4, 2, 1)
"""A slot that would take more for one box gets passes through fewer nonlinear layers."""
DEAR_ROWS_WORK = 1e10
"""Output rows that take more than this together try a short pass first, and heed the deadline."""
CALM_SHARE = 0.1
"""With a smaller share of unstable units, CROWN does too little to hold a layer's intervals."""
CHEAP_SLOT_WORK = 2e6
"""Below this, bounding both ends at once is faster than trying the nearer end first."""
RECEPTIVE_FIELD_WORK = 3e7
"""Below this, cutting out receptive fields costs more than it saves."""
RECEPTIVE_FIELD_SHARE = 0.7
"""Receptive fields are used if they take less than this share of the whole pass."""
RECEPTIVE_FIELD_ROWS, FIELD_STEP_WORK = (32, 128, 512, 2048), 2e6
"""The numbers of neighbouring units that may share one field, and the Python for each of its steps.
More units share that Python, but make the field larger."""
LEAST_REACH, LAYER_PASSES = 32, 20_000
"""A pass goes back through at least so many layers, and all passes together through about so
many, so that time grows with the depth and not with its square."""
BLAS_ROWS, CACHED_ELEMENTS, CHUNK_ELEMENTS = 32, 1 << 15, 1 << 22
"""A chunk of rows is at least the first, fills the cache if it can, and never passes the last."""
THREAD_ELEMENTS = 1 << 18
"""Threads fill a chunk to this instead, since they take turns at the Python between its arrays."""
BOX_BATCH_ELEMENTS = 1 << 18
"""The values of all the boxes that are bounded together."""
