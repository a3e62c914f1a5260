"""What saved objects say, as lists of numbers. It uses only what every release has."""

import numpy as np

import bayes_basis as bb


def answers(nroy, points):
    """Each wave's threshold, and its implausibility, verdict and predictions at `points`."""
    found = {}
    for number in range(1, len(nroy.waves) + 1):
        space = nroy.up_to(number)
        prediction = space.emulator.predict(points[:2])
        found[f"threshold {number}"] = [space.threshold]
        found[f"implausibility {number}"] = space.implausibility(points).tolist()
        found[f"contains {number}"] = space.contains(points).astype(int).tolist()
        for name in prediction.mean:
            for moment in ("mean", "sd"):
                values = getattr(prediction, moment)[name].fillna(-999).values
                found[f"{moment} of {name} {number}"] = values.ravel().tolist()
    return found


def checks(nroy, points):
    """Each wave's validation and variance factors, and why `points` are ruled out."""
    reasons = nroy.explain(points)
    found = {
        "ruled out in": reasons["wave"].fillna(-1).tolist(),
        "ruled out by f": (reasons["field"] == "f").astype(int).tolist(),
    }
    for number, wave in enumerate(nroy.waves, 1):
        validation = wave.emulator.validate()
        found[f"rmse {number}"] = validation.runs["rmse"].tolist()
        found[f"skill {number}"] = validation.skill.tolist()
        found[f"coverage {number}"] = [validation.coverage]
        found[f"factors {number}"] = np.ravel(getattr(wave, "variance_factors", 1.0)).tolist()
    return found


def fields(posterior, wave):
    """The posterior mean and sd of reality."""
    drawn = bb.PosteriorFields(posterior, wave.emulator, wave.observations)
    summary = drawn.predict("reality", setting={"c": 0.3}, random_seed=0)
    return {
        f"{moment} of {name}": values.fillna(-999).values.ravel().tolist()
        for moment in ("mean", "sd")
        for name, values in getattr(summary, moment).items()
    }
