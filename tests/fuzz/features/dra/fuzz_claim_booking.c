#include "features/dra/model/booking.h"
#include "fuzz.h"

static bool are_same(const struct booked_device *a, const struct booked_device *b)
{
    return streq(a->request, b->request) && streq(a->name, b->name) && streq(a->id, b->id) &&
           a->memory == b->memory && a->cores == b->cores && a->is_mig == b->is_mig &&
           a->admin_access == b->admin_access;
}

/* No claim books a negative amount, and kerf's own booking is written back as what was read. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_JSON *claim = json_read((const char *)data, size, claim_mask, &err);
    if (!claim)
        return 0;
    AUTO(claim_booking) booking = {0};
    AUTO(claim_booking) again = {0};
    int result = claim_booking_read(&booking, claim, &err);
    assert(!booking.node == !booking.count);
    for (size_t i = 0; i < booking.count; i++) {
        const struct booked_device *device = &booking.devices[i];
        assert(device->memory >= 0 && device->cores >= 0 && device->cores <= 100);
    }
    if (result < 0 || !booking.is_by_kerf || !booking.count)
        return 0;
    AUTO_JSON *written =
        json_pack("{s{so}}", "status", "allocation", claim_booking_write(&booking));
    result = claim_booking_read(&again, written, &err);
    assert(result == 0 && again.count == booking.count && again.is_loan == booking.is_loan);
    for (size_t i = 0; i < booking.count; i++)
        assert(are_same(&booking.devices[i], &again.devices[i]));
    return 0;
}
