"""For deploy/quickstart: sorts numbers in two ways, for three seconds of CPU time."""

import time

COUNT = 300


def bubble_sort(numbers: list[int]) -> list[int]:
    for end in range(len(numbers) - 1, 0, -1):
        for i in range(end):
            if numbers[i] > numbers[i + 1]:
                numbers[i], numbers[i + 1] = numbers[i + 1], numbers[i]
    return numbers


def insertion_sort(numbers: list[int]) -> list[int]:
    for i, number in enumerate(numbers):
        while i > 0 and numbers[i - 1] > number:
            numbers[i] = numbers[i - 1]
            i -= 1
        numbers[i] = number
    return numbers


def main() -> None:
    scrambled = [i * 7919 % COUNT for i in range(COUNT)]
    while time.process_time() < 3:
        assert bubble_sort(scrambled.copy()) == insertion_sort(scrambled.copy())


main()
