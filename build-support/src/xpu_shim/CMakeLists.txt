cmake_minimum_required(VERSION 3.15)
project(oarlock_xpu_shim CXX)

add_library(oarlock_xpu_shim STATIC shim.cc)
target_include_directories(oarlock_xpu_shim SYSTEM PRIVATE ${XPU_INCLUDE})
target_compile_options(oarlock_xpu_shim PRIVATE -fno-exceptions)
set_target_properties(oarlock_xpu_shim PROPERTIES POSITION_INDEPENDENT_CODE ON)
install(TARGETS oarlock_xpu_shim DESTINATION lib)
