from hypothesis import given
from hypothesis import strategies as st

from partywall.phrases import counted, first_few, percent_up, rounded_up


def test_only_one_of_a_thing_is_singular():
    assert [counted(number, "trial") for number in (0, 1, 1200)] == ["0 trials", "1 trial", "1,200 trials"]


@given(st.floats(1e-300, 1))
def test_a_bound_is_never_rounded_down(bound):
    assert bound <= float(rounded_up(bound)) <= 2 * bound


def test_a_percentage_is_rounded_up_but_not_by_floating_point_noise():
    assert [percent_up(each) for each in (0.0701, 0.07)] == ["7.1%", "7%"]


def test_a_long_list_says_how_many_it_leaves_out():
    assert [first_few(names, 2) for names in (["a", "b"], ["a", "b", "c"])] == ["a, b", "a, b and 1 more"]
