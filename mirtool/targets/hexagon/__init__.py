"""Hexagon."""

from mirtool.target import Target

TARGET = Target("hexagon")
