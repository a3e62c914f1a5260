import pytest

from bayes_basis import cli, river


def test_the_demo_shows_its_waves_and_narrows_every_range(capsys):
    cli.demo(max_runs=30)
    printed = capsys.readouterr()
    assert "Wave 2: 30 runs so far" in printed.err
    rows = {name: row for name, *row in map(str.split, printed.out.splitlines()[-4:])}
    for name, (low, high) in river.PRIORS.items():
        lower, _, upper, truth = rows[name][3:]
        assert float(truth) == river.TRUTH[name] and float(upper) - float(lower) < (high - low) / 2


@pytest.mark.parametrize("arguments", [[], ["fit"], ["demo", "--seed", "-1"]])
def test_bad_commands_print_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert "usage: bayes-basis" in capsys.readouterr().err
