"""What the modules use of slicer.ScriptedLoadableModule."""

import unittest

import slicer


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        """Slicer adds its developer tools here."""


class ScriptedLoadableModuleLogic:
    def __init__(self):
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        scene, name = slicer.mrmlScene, self.moduleName
        node = scene.GetSingletonNode(name, "vtkMRMLScriptedModuleNode")
        return node or scene.AddNode(
            slicer.vtkMRMLScriptedModuleNode(singleton_tag=name, name=name)
        )


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        print(message)
