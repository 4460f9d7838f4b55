"""Drives the host with mouse and keyboard events."""

import ctypes
import os
import sys
import time
from functools import cache

from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QComboBox, QMessageBox

import slicer
from host import application, editor, pythonqt, scene

# Long enough to compile every kernel on a busy machine.
TIMEOUT_SECONDS = 300
IDLE_US = 5000
# A change of size reaches one more enclosing layout in each pass of the event loop.
LAYOUT_DEPTH = 8
# A menu must show this many characters of its text, beside its arrow and frame.
MIN_MENU_CHARACTERS, MENU_ARROW_WIDTH = 8, 25
# Unlike time.sleep, calls through PyDLL keep the GIL, as Slicer's event loop does.
_libc_with_gil = ctypes.PyDLL(None)


@cache
def get_main_window():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    return application.start_application()


def read_table(table):
    """Return the texts of a LiverCAD table by heading."""
    widget = table.widget
    return {
        widget.horizontalHeaderItem(column).text(): [
            widget.item(row, column).text() for row in range(widget.rowCount)
        ]
        for column in range(widget.columnCount)
    }


class User:
    """Also records the longest time for which the GUI thread did not return to its event loop."""

    def __init__(self):
        self.window = get_main_window()
        self.max_blocking_seconds = 0.0

    def open(self, module):
        panel = self.window.selectModule(module).panel
        self.wait_until_idle()
        return panel

    def click(self, widget, position=None, modifier=Qt.NoModifier):
        widget = pythonqt.unwrap(widget)
        for _level in range(LAYOUT_DEPTH):
            self._time_call(QApplication.processEvents)
        assert widget.isVisible() and widget.isEnabled(), f"can't click: {widget.toolTip()}"
        position = position or QPoint(8, widget.height() // 2)
        self._time_call(QTest.mouseClick, widget, Qt.LeftButton, modifier, position)

    def expand_section(self, section):
        self.click(pythonqt.unwrap(section).bar)

    def select_tab(self, tabs, title):
        bar = pythonqt.unwrap(tabs).tabBar()
        index = [bar.tabText(index) for index in range(bar.count())].index(title)
        self.click(bar, bar.tabRect(index).center())

    def choose(self, menu, text):
        box = getattr(pythonqt.unwrap(menu), "box", pythonqt.unwrap(menu))
        assert box.isVisible() and box.findText(text) >= 0, f"{text} is not in the menu"
        self._time_call(box.setCurrentText, text)

    def choose_job(self, panel, job):
        menu = panel.chooser.jobs
        if menu.findText(str(job)) < 0:
            self.choose(menu, "Other")
            menu = panel.chooser.other_jobs
        self.choose(menu, job)

    def type(self, control, text):
        control = pythonqt.unwrap(control)
        assert control.isVisible()
        control.selectAll()
        QTest.keyClicks(control, text)
        QTest.keyClick(control, Qt.Key_Return)

    def click_row(self, table, row, modifier=Qt.NoModifier):
        table = pythonqt.unwrap(table)
        table.scrollToItem(table.item(row, 0))
        self.click(table.viewport(), table.visualItemRect(table.item(row, 0)).center(), modifier)

    def click_at(self, *positions, button=Qt.LeftButton, modifier=Qt.NoModifier):
        """Click at RAS positions in the axial view, which first scrolls to them."""
        view = self.window.red
        for ras in positions:
            view.node.JumpSliceByOffsetting(*ras)
            QTest.mouseClick(view, button, modifier, view.to_pixel(ras))

    def drag(self, *positions, view=None):
        view = view or self.window.red
        view.node.JumpSliceByOffsetting(*positions[0])
        pixels = [view.to_pixel(ras) for ras in positions]
        QTest.mousePress(view, Qt.LeftButton, Qt.NoModifier, pixels[0])
        for pixel in pixels[1:]:
            QTest.mouseMove(view, pixel)
        QTest.mouseRelease(view, Qt.LeftButton, Qt.NoModifier, pixels[-1])

    def answer_dialog(self, button, after_clicking):
        """Click, press a button of the message box that opens, and return the box's text."""
        texts = []

        def press_button():
            if (box := QApplication.activeModalWidget()) is None:  # the click is still pending
                QTimer.singleShot(50, press_button)
                return
            texts.append(box.text())
            QTest.mouseClick(box.button(getattr(QMessageBox, button)), Qt.LeftButton)

        QTimer.singleShot(50, press_button)
        self.click(after_clicking)
        return texts[0]

    def wait_until(self, condition):
        deadline, switch_interval = time.monotonic() + TIMEOUT_SECONDS, sys.getswitchinterval()
        sys.setswitchinterval(TIMEOUT_SECONDS)
        try:
            while self._time_call(QApplication.processEvents) or not condition():
                assert time.monotonic() < deadline, "still waiting"
                _libc_with_gil.usleep(IDLE_US)
        finally:
            sys.setswitchinterval(switch_interval)

    def wait_until_idle(self):
        """Wait until no module's timer is active, so that no job is running or scheduled."""
        self.wait_until(
            lambda: (
                not any(
                    sender.isActive()
                    for sender, signal, *_ in pythonqt.connections
                    if signal == "timeout()"
                )
            )
        )
        self.check_idle_state()

    def check_idle_state(self):
        """Fail on a clipped menu, a hidden active markup, or shortcuts that would log an error."""
        QApplication.processEvents()
        for menu in filter(QComboBox.isVisible, self.window.findChildren(QComboBox)):
            text = menu.currentText()[:MIN_MENU_CHARACTERS]
            min_width = menu.fontMetrics().horizontalAdvance(text) + MENU_ARROW_WIDTH
            assert menu.width() >= min_width, f"the menu {text!r} is {menu.width()} pixels wide"
        markup_id = scene.start_scene().GetSelectionNode().GetActivePlaceNodeID()
        markup = slicer.mrmlScene.GetNodeByID(markup_id or "")
        assert not (markup and markup.GetHideFromEditors()), "the active markup is hidden"
        for widget in self.window.findChildren(editor.qMRMLSegmentEditorWidget):
            is_ready = widget.logic.GetSegmentationNode() and widget.logic.GetSourceVolumeNode()
            assert is_ready or not widget.has_shortcuts, "a shortcut cannot activate its effect"

    def save_screenshot(self, path):
        self.window.draw()
        QApplication.processEvents()
        assert self.window.grab().save(str(path))

    def _time_call(self, action, *arguments):
        start = time.perf_counter()
        action(*arguments)
        self.max_blocking_seconds = max(self.max_blocking_seconds, time.perf_counter() - start)
