/* The leak checker sees a copy that is never freed, and ASan one that is freed too soon. */
#include "base/intern.h"
#include "support.h"

TEST(equal_texts_share_one_copy_until_its_last_user_has_gone)
{
    char *first = intern("node"), *second = intern("node"), *other = intern("nod");
    assert_ptr_equal(first, second);
    assert_string_equal(other, "nod");
    intern_free(other);
    intern_free(xstrdup("node")); /* which is no user of it */
    intern_free(first);
    assert_string_equal(second, "node");
    intern_free(second);
    assert_null(intern(NULL));
    intern_free(NULL);

    int64_t numbers[] = {0, 7};
    const int64_t *one = intern_bytes(numbers, sizeof numbers);
    assert_ptr_equal(intern_bytes(numbers, sizeof numbers), one);
    intern_bytes_free(one, sizeof numbers);
    assert_int_equal(one[1], 7);
    intern_bytes_free(one, sizeof numbers);
}

RUN_TESTS(T(equal_texts_share_one_copy_until_its_last_user_has_gone))
