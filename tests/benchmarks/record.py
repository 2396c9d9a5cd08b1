"""What recording costs: a training step inside `record`, over the same step outside it."""

from timing import SHAPES, forward_and_backward, milliseconds, normal

import minirnn as mr

if __name__ == "__main__":
    for kind in ("LSTM", "GRU", "RNN"):
        line = f"{kind:5}"
        for shape in ("toy", "adding", "single", "char", "mid"):
            T, B, I, H = SHAPES[shape]
            layer = getattr(mr.nn, kind)(I, H)
            step = forward_and_backward(
                mr, lambda x, f=layer: f(x)[0], layer.parameters(), normal(T, B, I), normal(T, B, H)
            )

            def recorded(layer=layer, step=step):
                with mr.record(layer):
                    step()

            plain, with_trace = milliseconds({"plain": step, "recorded": recorded}).values()
            line += f"  {shape} {with_trace / plain:.2f}x"
        print(line)
