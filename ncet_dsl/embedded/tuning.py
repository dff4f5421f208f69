"""The heuristic numbers of `nd.solve`, each with its reason. None can make an answer wrong.

A share is of the time that is left.
"""

# The schedule
EASY_UNITS, EASY_SECONDS = 24, 2.0
"""With so few unstable units the solver goes first, and is nearly always done in this time."""
LONGEST_PLAN_SECONDS = 120.0
"""Shares are of no more than this, so that every stage ends when there is no time limit."""
BOUNDS_SHARE = 0.2
"""The first bounds, by propagation and CROWN. They only save the later stages work."""
FIRST_POINT_SHARE, POINTS_SHARE = 0.7, 0.3
"""Any point is worth more than a bound. Better ones get less, since the proof finds them too."""
DECOMPOSITION_SHARE, MASTER_SHARE = 0.6, 0.7
"""Where the user's integers feed the networks, these two give far more than the whole model."""
TIGHTENING_SHARE = 0.5
"""Tightening leaves half for the solver that it prepares for."""
FIRST_TURN_SECONDS, LEADER_TURNS, SEARCH_STEP_SECONDS = 0.2, 8, 0.1
"""Whichever of the search and the solver has the better bound gets so many turns for one."""
LATE_SECONDS = 0.4
"""How far past the time limit a last repair, the duals or the cause of "infeasible" may go."""
MOST_RESERVED = 0.2
"""The most of the time that is kept back for writing the answer out."""
MOST_SEGMENTS = 256
"""A curve's enclosure is then within a solver's tolerance of the curve."""
GAP_USED = 0.9
"""The rest of the gap absorbs the difference between a value and its replay."""

# Points
PATIENCE = 8
"""So many starts in a row that gain nothing end the multistart."""
SAMPLES, SAMPLE_REACHES = 64, (1.0, 0.25, 0.1)
"""A start is the best of so many points around the incumbent, within these shares of the box."""
MOST_SAMPLED_NUMBERS, MOST_SLOPES = 4_000_000, 2_000_000
"""Samples and tangents past these sizes cost more than the solver's own heuristics."""
MOST_STEPS, FIRST_RADIUS, LEAST_RADIUS = 60, 0.25, 1e-7
"""A local search's steps, and its trust region as a share of each input's range."""
IDLE_STEPS = 8
"""A local search that has a point ends after so many steps that gain next to nothing."""
FIRST_PENALTY, SLACK_COST = 1e-2, 1e4
"""The penalty grows to what mending costs. Within a step, mending comes before the objective."""
PATTERN_MOVES, OVERSHOOT = 8, 1e-3
"""How many activation patterns are tried in a row, and how far past an edge the next is sought."""
FINE_GAP = 1e-3
"""Local search comes about this near to its optimum. Finer gaps need the activation pattern."""
TANGENT_ROUNDS, TANGENT_GAP = 25, 0.25
"""A dive's rounds, and the share of the gap to which each is solved."""
FINISHING_RADIUS = 0.02
"""A dive that ends without a better point is near one or none, so its local search is short."""
WINDOWS = (4, 12, 48)
"""How many neighbouring copies are solved again together. Small windows take milliseconds."""

# Tightening
WORTH_A_ROUND = 0.08
"""Tightening goes on while a round takes this share off the units' ranges."""
NARROWER = 0.9
"""A range must fall below this share of itself to be worth propagating, or bounding again on."""
PROPAGATION_ROUNDS = 50
"""Bounds that creep towards a limit would otherwise never stop."""
FEW_INPUTS = 64
"""With more, an LP for each input costs more than the narrower box gains."""
SMALL_MODEL = 25_000
"""Up to so many nonzeros, every copy is in every LP. Past it, a copy has only its ancestors."""
CUTTING_ROUNDS = 8
"""Rounds of tangents to squares and cones before each LP. Later ones gain little."""

# Decomposition
MOST_BLOCK_INTEGERS, BLOCK_GAP = 32, 0.3
"""With more integers, enumerating one copy's does not end. All share this part of the gap."""

# The search over the free variables
FEW_FREE, MOST_COLUMNS = 24, 5_000
"""With more free variables the MILP wins. With more columns the graph is too dense to build."""
FEW_CONSTRAINTS, NEARLY_BINDING = 8, 0.02
"""With more constraints, the search starts with those this near to binding, in scaled units."""
TANGENT_SPACING, TANGENT_GROWTH, MOST_TANGENTS = 4.0, 3.0, 6
"""A square's tangents lie ever further apart from the incumbent, where the cost is high anyway."""
MISLED, SEARCH_GAP = 0.25, 0.8
"""The search starts again if its best point seems this share of the gap better than it is."""
