import pytest

from bayes_basis import cli, idealised


def test_the_demo_prints_the_nroy_share_and_a_summary(capsys):
    cli.demo(waves=1)
    lines = capsys.readouterr().out.splitlines()
    assert any("NROY is" in line and "%" in line for line in lines)
    rows = {name: row for name, *row in map(str.split, lines[-6:])}
    assert {name: float(row[0]) for name, row in rows.items()} == idealised.TRUTH
    assert all(float(row[-1]) <= 1.01 for row in rows.values())


@pytest.mark.parametrize("arguments", [[], ["fit"], ["demo", "--seed", "-1"]])
def test_bad_commands_print_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert "usage: bayes-basis" in capsys.readouterr().err
