"""The op of a finding is marked on the picture."""

import tensorflow as tf

import graphlens


def test_a_mark_leads_from_a_closed_box_to_the_op_and_its_shapes(exported):
    weight, data = tf.Variable(tf.ones((3, 1))), tf.ones((8, 3))

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            predicted = x @ weight
            loss = tf.reduce_mean(tf.square(predicted - y))
        weight.assign_sub(tape.gradient(loss, weight))

    with graphlens.watch() as recording:
        step(data, data[:, 0])
    picture = exported(graphlens.show(recording))
    shapes = "[8, 1] and [8] → [8, 8]"
    assert shapes in picture.words(picture.screen)

    def click_the_badge():
        picture.page.mouse.click(*picture.shapes("badge")[0].centre)

    def click_the_link():
        picture.press_button("Show in the picture")

    for click in (click_the_badge, click_the_link):
        picture.press_button("Close all")
        (ring,) = picture.shapes("marked")
        assert picture.words(ring) == ["loss"] and shapes not in picture.words()
        click()
        (ring,) = picture.ready().shapes("marked")
        assert picture.words(ring) == ["Sub"] and shapes in picture.words(picture.screen)
