from mendelax.io.gwas.by_trait import spelling


def test_names_differ_by_their_numbers_and_not_by_case_or_spacing():
    assert spelling("IL 6") == spelling(" il6\t") and spelling("CD1  12") == spelling("cd 1 12")
    assert len({spelling(name) for name in ("CD1 12", "CD11 2", "CD112")}) == 3
