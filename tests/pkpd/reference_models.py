"""The equations of the reference fits. `reference_fits` gives them their values, and makes models of them."""

import numpy as np
from scipy.special import expit

import pkpd


def _bolus(central, cl, v, error):
    cp = central / v
    return pkpd.Equations({"central": -cl / v * central}, outputs={"cp": cp}, error={"cp": error})


def _oral(depot, central, ka, cl, v, error, **modifiers):
    return pkpd.Equations(
        ddt={"depot": -ka * depot, "central": ka * depot - cl / v * central},
        outputs={"cp": central / v},
        error={"cp": error},
        **modifiers,
    )


def pheno(central, *, CL, V, V_APGAR, SD, WGT, APGR, eta_cl, eta_v):
    cl = CL * WGT * np.exp(eta_cl)
    v = V * WGT * np.where(APGR < 5, 1 + V_APGAR, 1) * np.exp(eta_v)
    return _bolus(central, cl, v, pkpd.Error(proportional_sd=SD))


def pheno_plain(central, *, CL, V, SD, eta_cl, eta_v):
    return _bolus(central, CL * np.exp(eta_cl), V * np.exp(eta_v), pkpd.Error(proportional_sd=SD))


def infusion(central, *, LCL, LV, CL_WT, V_WT, CL_AGE, V_AGE, CL_SEX, V_SEX, SD, WT, AGE, SEX, eta_cl, eta_v):
    size = np.log(WT / 70)
    age = np.log(AGE / 50)
    cl = np.exp(LCL + CL_WT * size + CL_AGE * age + CL_SEX * SEX + eta_cl)
    v = np.exp(LV + V_WT * size + V_AGE * age + V_SEX * SEX + eta_v)
    return _bolus(central, cl, v, pkpd.Error(proportional_sd=SD))


def theophylline(depot, central, *, LKA, LCL, LV, SD, eta_ka, eta_cl, eta_v):
    ka = np.exp(LKA + eta_ka)
    return _oral(depot, central, ka, np.exp(LCL + eta_cl), np.exp(LV + eta_v), pkpd.Error(additive_sd=SD))


def theophylline_additive(depot, central, *, KA, K, CL, SD, WT, eta_ka, eta_k, eta_cl):
    """Doses and the volume are by kilogram."""
    k = K + eta_k
    cl = CL + eta_cl / WT
    return _oral(depot, central, KA + eta_ka, cl, cl / k, pkpd.Error(additive_sd=SD))


def warfarin(depot, central, *, LKA, LCL, LV, PROP, ADD, eta_ka, eta_cl, eta_v):
    error = pkpd.Error(proportional_sd=PROP, additive_sd=ADD)
    return _oral(depot, central, np.exp(LKA + eta_ka), np.exp(LCL + eta_cl), np.exp(LV + eta_v), error)


def moxonidine(depot, central, *, CL, V, KA, LAG, PROP, ADD, CL_CLCR, CLCR, WT, eta_cl, eta_v, eta_ka):
    cl = CL * (1 + CL_CLCR * (CLCR - 65)) * np.exp(eta_cl)
    v = V * WT * np.exp(eta_v)
    error = pkpd.Error(additive_sd=PROP * central / v + ADD)
    return _oral(depot, central, KA * np.exp(eta_ka), cl, v, error, lag={"depot": LAG})


def moxonidine_visits(depot, central, *, CL, V, KA, LAG, SD, eta_cl, eta_v, eta_ka, kappa_cl, kappa_ka):
    """The measurements are logarithms, and no drug is predicted as 0.025."""
    ka = KA * np.exp(eta_ka + kappa_ka)
    cl = CL * np.exp(eta_cl + kappa_cl)
    v = V * np.exp(eta_v)
    return pkpd.Equations(
        ddt={"depot": -ka * depot, "central": ka * depot - cl / v * central},
        outputs={"log_cp": np.log(np.where(central > 0, central / v, 0.025))},
        error={"log_cp": pkpd.Error(additive_sd=SD)},
        lag={"depot": LAG},
    )


def oral_two_compartments(
    depot, central, tissue, *, CL, V2, KA, Q, V3, CL_SEX, CL_WT, PROP, ADD, SEX, WEIGHT, eta_cl, eta_v, eta_ka
):
    cl = CL * CL_SEX**SEX * (WEIGHT / 70) ** CL_WT * np.exp(eta_cl)
    ka = KA * np.exp(eta_ka)
    cp = central / (V2 * np.exp(eta_v))
    flow = Q * (cp - tissue / V3)
    return pkpd.Equations(
        ddt={"depot": -ka * depot, "central": ka * depot - cl * cp - flow, "tissue": flow},
        outputs={"cp": cp},
        error={"cp": pkpd.Error(proportional_sd=PROP, additive_sd=ADD)},
    )


def censored(central, tissue, *, LCL, LV1, LQ, LV2, SD, eta_cl, eta_v1, eta_q, eta_v2):
    cp = central / np.exp(LV1 + eta_v1)
    flow = np.exp(LQ + eta_q) * (cp - tissue / np.exp(LV2 + eta_v2))
    return pkpd.Equations(
        ddt={"central": -np.exp(LCL + eta_cl) * cp - flow, "tissue": flow},
        outputs={"cp": cp},
        error={"cp": pkpd.Error(log_sd=SD, lloq=np.exp(-3.5))},
    )


def saturable(depot, central, *, LVM, LKM, LV, LKA, SD, eta_vm, eta_km, eta_v, eta_ka):
    absorbed = np.exp(LKA + eta_ka) * depot
    cp = central / np.exp(LV + eta_v)
    eliminated = np.exp(LVM + eta_vm) * cp / (np.exp(LKM + eta_km) + cp)
    return pkpd.Equations(
        ddt={"depot": -absorbed, "central": absorbed - eliminated},
        outputs={"cp": cp},
        error={"cp": pkpd.Error(proportional_sd=SD)},
    )


def warfarin_turnover(
    depot, gut, central, response,
    *, LKTR, LKA, LCL, LV, PROP, ADD, LOGIT_EMAX, LEC50, LKOUT, LE0, RESPONSE_SD,
    eta_cl, eta_v, eta_ec50, eta_kout, eta_e0,
):  # fmt: skip
    passed = np.exp(LKTR) * depot
    absorbed = np.exp(LKA) * gut
    cp = central / np.exp(LV + eta_v)
    inhibition = expit(LOGIT_EMAX) * cp / (np.exp(LEC50 + eta_ec50) + cp)
    baseline = np.exp(LE0 + eta_e0)
    return pkpd.Equations(
        ddt={
            "depot": -passed,
            "gut": passed - absorbed,
            "central": absorbed - np.exp(LCL + eta_cl) * cp,
            "response": np.exp(LKOUT + eta_kout) * (baseline * (1 - inhibition) - response),
        },
        outputs={"cp": cp, "response": response},
        error={
            "cp": pkpd.Error(proportional_sd=PROP, additive_sd=ADD),
            "response": pkpd.Error(additive_sd=RESPONSE_SD),
        },
        initial={"response": baseline},
    )


def target_mediated(
    central, tissue, target,
    *, LV, LK10, LK12, LK21, LVM, LKM, LKSYN, LKDEG, DRUG_SD, TARGET_SD,
    eta_v, eta_k10, eta_k12, eta_k21, eta_vm, eta_km, eta_ksyn, eta_kdeg,
):  # fmt: skip
    v = np.exp(LV + eta_v)
    internalised = np.exp(LVM + eta_vm)
    synthesis = np.exp(LKSYN + eta_ksyn)
    degraded = np.exp(LKDEG + eta_kdeg)
    bound = target * central / (central + np.exp(LKM + eta_km) * v)
    flow = np.exp(LK12 + eta_k12) * central - np.exp(LK21 + eta_k21) * tissue
    return pkpd.Equations(
        ddt={
            "central": -np.exp(LK10 + eta_k10) * central - flow - internalised * bound,
            "tissue": flow,
            "target": synthesis - degraded * (target - bound) - internalised * bound,
        },
        outputs={"cp": central / v, "receptor": target / v},
        error={"cp": pkpd.Error(proportional_sd=DRUG_SD), "receptor": pkpd.Error(proportional_sd=TARGET_SD)},
        initial={"target": synthesis / degraded},
    )


def two_classes(central, *, LV1, LK1, LV2, LK2, SHARE, SD, CLASS, eta_v1, eta_k1, eta_v2, eta_k2):
    v = np.where(CLASS == 1, np.exp(LV1 + eta_v1), np.exp(LV2 + eta_v2))
    k = np.where(CLASS == 1, np.exp(LK1 + eta_k1), np.exp(LK2 + eta_k2))
    return pkpd.Equations(
        ddt={"central": -k * central},
        outputs={"cp": central / v},
        error={"cp": pkpd.Error(proportional_sd=SD)},
        shares=[SHARE, 1 - SHARE],
    )


def weibull(*, LSCALE, LSHAPE, t, DV, eta_shape):
    shape = np.exp(LSHAPE + eta_shape)
    cumulative = (t / np.exp(LSCALE)) ** shape
    log_hazard = np.log(shape * cumulative / t)
    return pkpd.Equations(
        outputs={"survival": np.exp(-cumulative)},
        error={"survival": pkpd.Likelihood(log=DV * log_hazard - cumulative)},
    )
