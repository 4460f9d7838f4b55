"""Runs both modules' test cases. Give it to Slicer as --python-script; see docs/slicer.md."""

from EnergySeg import EnergySegTest
from LiverCAD import LiverCADTest

EnergySegTest().runTest()
LiverCADTest().runTest()
print("Both modules passed.")
