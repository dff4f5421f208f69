import ncet_dsl as nd


def test_a_curve_takes_its_exact_value_at_a_knot_beside_a_huge_one():
    b = nd.Builder()
    graph = b.build(y=nd.piecewise_linear(b.input("x", (3,)), [0, 1, 2], [1e30, 1, 2]))
    assert graph.run([0, 1, 2])["y"].tolist() == [1e30, 1, 2]
