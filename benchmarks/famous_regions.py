"""FAMOUS's four forest regions, matched as McNeall et al. (2016) did, beside their figures.

They fit one Gaussian process to each region's mean forest fraction, take an error sd of 0.05, and
keep the points whose largest univariate implausibility is under 3.
"""

import bayes_basis as bb
from case_studies.data import famous


def main() -> None:
    ensemble, default = famous.regional_ensemble(), famous.default_parameters()
    forests, amazon = famous.regional_observations(), famous.regional_observations(["AMAZ"])
    emulators = {
        "A correlation for each region": bb.fit_cell_emulator(ensemble, shared=False),
        "One shared correlation": bb.fit_cell_emulator(ensemble),
        "Basis": bb.fit_emulator(ensemble, forests),
    }
    print(
        "| Emulator | Not ruled out at 3 | Amazon implausibility at the defaults "
        "| Calibrated threshold | Not ruled out at that |\n|---|---|---|---|---|"
    )
    print("| McNeall et al. (2016) | about 12% | 3.99 | | |")
    for name, emulator in emulators.items():
        customary = bb.match_cells(emulator, forests, threshold=3)
        at_default = bb.match_cells(emulator, amazon, threshold=3).implausibility(default)[0]
        calibrated = bb.match_cells(emulator, forests)
        print(
            f"| {name} | {customary.fraction:.1%} | {at_default:.2f} "
            f"| {calibrated.threshold:.2f} | {calibrated.fraction:.1%} |"
        )


if __name__ == "__main__":
    main()
