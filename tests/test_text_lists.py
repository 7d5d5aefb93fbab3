from mendelax.text_lists import listed, split_list


def test_text_is_split_at_commas_and_a_list_is_not():
    assert split_list(" a, b c,,") == ["a", "b c"]
    assert split_list("0.1,,0.3", keep_empty=True) == ["0.1", "", "0.3"]
    assert split_list(["1,5-AG ", 2]) == ["1,5-AG", "2"]
    assert split_list(None) == []


def test_a_long_list_is_counted():
    assert listed(list("abcd"), 2) == "a, b and 2 more"
