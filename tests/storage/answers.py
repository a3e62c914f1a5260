"""What an NROY chain says at some points, as lists of numbers."""


def answers(nroy, points):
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
