"""The heuristic numbers of the search, each with its reason. None affects soundness.

They were chosen on the benchmarks. A share of 0 switches a method off.
"""

# The cheap stages. Each share is of the time that is left.
FIRST_ATTACK_SHARE = 0.05
"""The first attack is short, so that a CROWN pass that would have fitted still does."""
LARGE_PROBLEM = 100_000
"""With more values than this, bounds may take all the time, so a maximisation attacks first."""
LEAST_FORWARD_SIZE = 10_000
"""With fewer values than this, CROWN is quick, and folding forwards is not even considered."""
SECOND_ATTACK_SHARE = 0.2
"""One more attack comes before the dear bounds, which a counterexample makes needless."""
FOLDING_SHARE = FIXING_SHARE = SLOPES_SHARE = 0.5
"""Folding, fixing monotone inputs and optimising slopes each leave half for branching."""
TRIAL_SHARE, LEAST_HIDDEN_STEPS = 0.1, 3
"""Hidden bounds are optimised after a trial of branching, which lasts as long as all before it, up
to this share. With time for fewer steps of descent they would gain too little."""
CASE_STEPS = 20
"""Steps of descent on a folded case at the root. The bound has settled by then."""
GAP_USED = 0.9
"""The rest of the gap absorbs the difference between a value and its replay through the graph."""
SEARCHES_AT_ONCE = 4
"""How many boxes take turns at complete search. Each holds a frontier in memory."""
MANY_PROBLEMS, SCREENED_PROBLEMS = 16, 1024
"""More boxes than the first are split together, up to the second number in one tree."""
JOINT_SPLITTING, JOINT_SHARE = 30.0, 0.85
"""That may take so many times as long as their first bounds, but leaves some time for attacks."""
GROUP_CASES, GROUP_ROWS = 64, 1024
"""The most that the complete methods take at once. Their memory grows as the square of it."""

# The race
FEW_INPUTS, SOME_INPUTS = 10, 40
"""Up to the first, splitting the inputs nearly always wins. Past the second it seldom does."""
INPUT_SPLITTING_SHARE = UNIT_BRANCHING_SHARE = 1.0
"""The two kinds of branching start level, and the one with the lower bound then gets more."""
FEW_INPUTS_RIVAL_SHARE = 0.4
"""What is left of unit branching's share when the inputs are few."""
MILP_SHARE, FEW_INPUTS_MILP_SHARE = 1.0, 0.4
"""Factors on the MILP's own share. With many inputs it often starts slowly and still wins."""
TRAILING_SHARE = 0.15
"""What is left of a method's share while another has done better in no more time."""
PATIENCE_SECONDS = 0.2
"""After this, a method whose last turn gained nothing holds no other back."""
TURN_SECONDS, TURN_GROWTH = (0.05, 2.0), 1 / 3
"""A turn is this part of what its method has had, so that switching costs little at any scale."""
TURN_WORK = 1e7
"""What a turn counts for by itself, so that a counted clock moves even when nothing is charged."""

# Attacks
PGD_SHARE, PGD_BESIDE_SMOOTHED_SHARE, SMOOTHED_SHARE = 0.1, 0.03, 0.07
"""Most counterexamples fall to the first rounds, so later ones get about a tenth of the time."""
LOCAL_SEARCH_SHARE, DECISION_LOCAL_SEARCH_SHARE, RESTARTS_SHARE = 0.2, 0.05, 0.04
"""A better point prunes the tree of a maximisation, but only one past zero helps a decision.
Climbing from a worse point than the incumbent pays less often still."""
LOCAL_SEARCH_SECONDS, SMOOTHED_TURN_SECONDS = 0.02, 0.01
"""About what their shortest useful turns take."""
ATTACK_ELEMENTS, MOST_ATTACK_ELEMENTS = 1 << 15, 1 << 24
"""A first batch stays in the cache, and no batch takes more than about 100 MB."""
ATTACK_STEP_WORK = 2e6
"""What the Python around one step costs, for the count of work."""
PGD_STARTS, PGD_DOUBLINGS = (2, 32), 3
"""The starts of the first round, and how often later rounds double them."""
PGD_STEPS, PGD_RATES = 10, (1.0, 0.04)
"""The first round's steps, in radii of the box: from the centre to a face, and then finer."""
POLISH_STEPS, POLISH_RATES, DEEPENING_RATES = 20, (0.1, 2e-4), (0.6, 2e-4)
"""Polishing ends below the default gap. Deepening a counterexample starts with long steps."""
POLISH_ROOM = 1e-9
"""A value this near its bound, relatively, is on the peak but for rounding."""
SMOOTHED_STARTS, SMOOTHED_STEPS, SMOOTHED_RATES = (8, 128), 30, (1.2, 0.06)
"""As for PGD. The folded network is cheaper, so there are more of both."""
SMOOTHED_MEMORY = 0.7
"""The surface changes as it sharpens, so old gradients are soon forgotten."""
SMOOTHING_WIDTHS, SMOOTHING_LEFT = (1e-3, 0.3), 0.02
"""No one width suits all networks, so each start draws its own. This share is left at the end."""
TRUST_REGIONS = (0.25, 1e-7)
"""The first and the smallest reach of a step, in radii of the box."""
THIN_MARGIN = 1e-3
"""A counterexample this near the edge is pushed deeper, to outlast the source's own rounding."""
REPLAYS = 3
"""How many points of a batch are replayed through the graph, which is slower than the program."""
OFFERED_ELEMENTS = 1 << 22
"""Points are evaluated in chunks of about 30 MB."""
REPAIRED_ROWS, REPAIR_STEPS = 64, 12
"""Repair costs the square of the rows, and converges in a few steps or not at all."""
REPAIR_PENALTY = 10.0
"""Infeasible points are ranked as if a broken constraint cost this much for each unit."""

# Branch and bound
BATCH_ELEMENTS, MOST_BATCH_ELEMENTS = 1 << 16, 1 << 22
"""A batch's arrays fill the cache, and those of all its rows together stay near 30 MB."""
BOXES, SIGN_DOMAINS = (8, 512), (32, 512)
"""Smaller batches are all Python, and larger ones bound domains that a better point would drop."""
PROGRAM_BOXES, UNIT_DOMAINS = (1, 2048), (4, 256)
UNIT_BATCH_ELEMENTS = 1 << 17
"""The same over a program, whose passes have more Python in them."""
CONVOLVED_BATCH_ELEMENTS = 1 << 20
"""Convolutions run up to twice as fast on dozens of domains as on a few."""
NEARLY_FREE_BOXES, NEARLY_FREE_UNIT_DOMAINS = 32, 16
"""A batch of so many costs little more than one of two, so small ones are split again."""
FRONTIER_BYTES, WORKER_FRONTIER_BYTES = 1 << 28, 1 << 25
"""Past this, the deepest domains go first. A worker's must be sent back."""
BOX_STEPS, BOX_STEPS_TO_MIX_ROWS = 6, 14
"""Steps of descent for each box. The weights of several rows take longer to settle."""
FOLDED_BLAME = (1.0, 0.05, 1e-3)
"""An input is split for the unstable units that it moves. Its slope and width only break ties."""
SLOPE_BLAME = 0.1
"""The same for a program, where forward bounds show which inputs its gaps are due to."""
CLIPPING_ROUNDS, COMBINED_ROWS = 3, 8
"""Clipping by one row gives the others more to cut. Only the tightest rows are combined."""
SPLIT_STEPS, SPARSE_SPLIT_STEPS, PROGRAM_SPLIT_STEPS = 12, 4, 8
"""Steps of descent from a parent's multipliers. Units on separate patches settle sooner."""
DEAR_PASS_WORK = 1e6
"""A folded network whose passes take more gets few steps too: another split gains more."""
WIDEST_GAP_WEIGHT, TIE_WEIGHT, SMOOTH_END_WEIGHT = 0.2, 1e-3, 0.05
"""A score is the gap at the relaxation's optimum. That moves after a split, so other gaps count."""
PRIOR_SPLITS, MOST_GAIN_RATIO = 2.0, 3.0
"""A unit's own gains outweigh the others' after so many splits. One lucky split counts no more."""
VARIABLES_PER_LEVEL = 100
"""Hidden bounds are tightened again once in as many levels as there are hundreds of them."""
CONVOLVED_RARITY = 4
"""So many times as rarely through convolutions, where a pass costs far more than its Python."""

# LP help
STALLED, EXPLAINED = 0.7, 0.3
"""An LP is tried if a split left this much of the excess, or the gaps explain under this much."""
LPS_PER_DOMAIN, LPS_PER_PROOF = 0.02, 4.0
"""An LP costs about fifty domains, so a few are tried, and more as they close domains."""
MOST_LP_UNITS = 400
"""With more units, one LP costs more than the subtree that it saves."""
CUTTING_ROUNDS = 30
"""Rounds of tangents to a ball in one LP. Later ones gain little."""

# Presolve
PRESOLVE_ROUNDS, PRESOLVE_SHARE = 20, 0.6
"""Each round doubles, so few are ever reached. None may take all the time that is left."""
TIGHTENING_STEPS, PROBE_DEPTH = 6, 3
"""The descent of the first round, and how many levels deeper each later round probes."""
SHARE_PER_GAIN, PRESOLVE_SHARES = 12.0, (0.15, 4.0)
"""A round that removes a twelfth of the excess earns as much time as branching."""
ROUND_GROWTH, LEAST_TREE_SECONDS = 8.0, 0.015
"""A round is cut off at so many times the last. Between two, the tree gets to show its worth."""
RESTART_COST = 0.04
"""The tree starts again when presolve's gain, times its time, is this share of the tree's time."""
FIRST_FIXING_SHARE, LATER_FIXING_SHARE = 1.5, 0.2
"""The time for fixing monotone inputs, beside its round's. It pays at once or hardly at all."""

# Workers
SECONDS_BEFORE_WORKERS = 0.1
"""Workers are not woken for a search that ends within this time."""
PART_SECONDS, SHORT_PART_SECONDS, BATCHES_PER_PART = 0.4, 0.05, 8
"""A part outlasts its journey. While domains are scarce it is short, so that they spread."""
DEALING_SECONDS = 0.005
"""How often a part is sought for a worker that is idle."""
SECONDS_PER_SENT_BYTE = 2e-8
"""A tree with a large network must also last this long for each byte, to repay sending it."""
THREADED_UNITS = 1000
"""With so many folded units, threads share a batch of boxes better than processes share a tree."""
OVERDUE_SECONDS = 5.0
"""How long a part may be overdue before it is taken back."""

# The nearest adversarial input
BISECTION_SHARE, L1_BISECTION_SHARE, LONGEST_TRIAL_SECONDS = 0.8, 0.2, 10.0
"""Bisection is quick until a radius is near the answer. The rest goes to one minimisation."""
L1_ATTACK_SHARE, DRAWING_IN_SHARE = 0.3, 0.2
"""A near point shrinks every later search, so the attacks come first."""
NEAREST_RIVALS, NEAREST_STEPS = 16, 60
"""The greedy attacks try the likeliest classes, and have converged by then."""
