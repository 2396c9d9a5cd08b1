"""Writing text, by feeding the model each character that it draws."""

import minirnn as mr
from minirnn.charlm.model import CharModel


@mr.no_grad()
def sample(model: CharModel, prompt: str = "", length: int = 300, temperature: float = 0.8) -> str:
    """The prompt and `length` more characters. A low temperature favours the likeliest, and 0 always takes it."""
    if length < 0 or not temperature >= 0:
        raise ValueError(f"Expected a length and a temperature of at least 0, got {length} and {temperature}.")
    vocabulary, was_training = model.vocabulary, model.training
    ids = vocabulary.encode(prompt or ("\n" if "\n" in vocabulary.characters else vocabulary.characters[0]))
    drawn, state = [], None
    model.eval()
    for _ in range(length):
        logits, state = model(ids[:, None].to(model.device), state)
        scores = logits[-1, 0].cpu().double()
        if temperature == 0:
            ids = scores.argmax(0, keepdim=True)
        else:
            ids = mr.multinomial(((scores - scores.max()) / temperature).exp(), 1)
        drawn.append(ids.item())
    model.train(was_training)
    return prompt + vocabulary.decode(drawn)
