// What the driver's two files share.
#pragma once

#include "machine.h"

// Runs a call of the driver's interface, and gives its `CUresult`.
int driver_call(const std::function<void(stand_in::Machine&)>& call);
