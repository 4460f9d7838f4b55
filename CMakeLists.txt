cmake_minimum_required(VERSION 3.20.6...3.28)

project(EnergySeg)

# Set these URLs, and scm_url in EnergySeg.json, to the public repository before submitting to the catalogue.
set(EXTENSION_HOMEPAGE "https://example.org/EnergySeg")
set(EXTENSION_CONTRIBUTORS "The EnergySeg contributors")
set(EXTENSION_DESCRIPTION "Segmentation from strokes by graph cuts, level sets and snakes, and automatic liver and lesion analysis from contrast CT, in seconds on a CPU. Research software, not a medical device.")
set(EXTENSION_ICONURL "https://example.org/EnergySeg/raw/main/Resources/EnergySeg.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/EnergySeg/raw/main/Resources/Screenshots/LiverCAD.png https://example.org/EnergySeg/raw/main/Resources/Screenshots/EnergySeg.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Builds the module NAME.py, with every file in the directories that follow.
macro(add_scripted_module name)
  set(patterns ${ARGN})
  list(TRANSFORM patterns APPEND "/*")
  file(GLOB_RECURSE resources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
  list(FILTER resources EXCLUDE REGEX "__pycache__|/\\.")
  set(scripts ${resources})
  list(FILTER scripts INCLUDE REGEX "\\.py$")
  list(FILTER resources EXCLUDE REGEX "\\.py$")

  slicerMacroBuildScriptedModule(
    NAME ${name}
    SCRIPTS ${name}.py ${scripts}
    RESOURCES ${resources}
    WITH_GENERIC_TESTS
    )
  if(BUILD_TESTING)
    slicer_add_python_unittest(SCRIPT ${name}.py)
  endif()
endmacro()

add_subdirectory(EnergySeg)
add_subdirectory(LiverCAD)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
