"""Simulators that worker processes must be able to import."""

import multiprocessing
import os
import sys

import rankest_jax as rk


def shifted_noise(rng, theta):
    return theta["a"] + rng.standard_normal(50)


def fatal_in_a_worker(rng, theta):
    if multiprocessing.parent_process():
        os._exit(1)
    return shifted_noise(rng, theta)


def reports_jax(rng, theta):
    return rk.Ragged(["jax" in sys.modules, rng.normal()])
