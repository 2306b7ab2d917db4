"""The arithmetic of Leviathan, Kalman and Matias (2023). It assumes that acceptances are independent."""


def expected_tokens(alpha: float, gamma: int) -> float:
    """Tokens a round: 1 + α + ... + α^γ. Summed, because the closed form is 0/0 at α = 1."""
    return sum(alpha**i for i in range(gamma + 1))


def expected_speedup(alpha: float, gamma: int, c: float = 0.0, v: float = 1.0) -> float:
    """E / (γc + v), where a draft step costs c target steps and the check v. The paper has v = 1."""
    return expected_tokens(alpha, gamma) / (gamma * c + v)


def expected_operations(alpha: float, gamma: int) -> float:
    """Positions that the target computes for each token that is kept."""
    return (gamma + 1) / expected_tokens(alpha, gamma)


def best_length(alpha: float, c: float, v: float, longest: int) -> int:
    """The γ from 1 to `longest` with the greatest speed-up; the shortest, if several tie."""
    return max(range(1, longest + 1), key=lambda gamma: expected_speedup(alpha, gamma, c, v))
