from cfprob.problems.set_scores import exact_match, set_f1


def test_exact_match_ignores_order_and_repeats():
    assert exact_match([2, 1, 1], {1, 2})
    assert not exact_match([1], [1, 2])


def test_f1_is_the_harmonic_mean_of_precision_and_recall():
    precision, recall = 2 / 4, 2 / 3
    assert abs(set_f1([1, 2, 8, 9], [1, 2, 3]) - 2 * precision * recall / (precision + recall)) < 1e-12
    assert (set_f1([], [1]), set_f1([], [])) == (0, 1)
