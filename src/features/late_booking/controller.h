/* Control's side of late bookings. */
#pragma once

#include "control/hooks.h"

extern const struct control_hooks late_booking_control;
