#include "replica/wire.h"

#include <sys/socket.h>

/* A turn starts with its length in bytes, that number included. */
void wire_add(struct buf *out, struct wire_message message)
{
    if (!out->length)
        buf_add(out, &(size_t){0}, sizeof(size_t));
    buf_add(out, &message, sizeof message);
    buf_add(out, text_or(message.text, ""), message.length);
    buf_add(out, "", 1);
}

bool wire_send(int socket, struct buf *out)
{
    memcpy(out->data, &out->length, sizeof(size_t));
    bool is_sent = send(socket, out->data, out->length, MSG_NOSIGNAL) == (ssize_t)out->length;
    buf_clear(out);
    return is_sent;
}

bool wire_receive(int socket, struct buf *in)
{
    static char bytes[1 << 16];
    size_t length = SIZE_MAX;
    for (buf_clear(in); in->length < length;) {
        ssize_t count = recv(socket, bytes, sizeof bytes, 0);
        if (count <= 0)
            return false;
        buf_add(in, bytes, (size_t)count);
        if (in->length >= sizeof length)
            memcpy(&length, in->data, sizeof length);
    }
    return true;
}

bool wire_next(const struct buf *in, size_t *offset, struct wire_message *ret)
{
    if (!*offset)
        *offset = sizeof(size_t);
    if (*offset >= in->length)
        return false;
    memcpy(ret, in->data + *offset, sizeof *ret);
    ret->text = in->data + *offset + sizeof *ret;
    *offset += sizeof *ret + ret->length + 1;
    return true;
}
