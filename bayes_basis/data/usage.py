"""What summaries and reports say of observations that the runs cannot be compared with."""

from bayes_basis.data.ensemble import Ensemble
from bayes_basis.data.observations import Observations


def unused_note(observations: Observations, ensemble: Ensemble) -> str:
    """Return sentences that count and name the unused observations of every experiment."""
    experiments = observations.experiments()
    notes = [(setting, each.align(ensemble).unused_note) for setting, each in experiments]
    return " ".join(
        f"Experiment {setting.name}: {note}" if len(experiments) > 1 else note
        for setting, note in notes
        if note
    )
