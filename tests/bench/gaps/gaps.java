import java.util.Scanner;

/** See gaps.c. */
class Gaps {
    static long sumGaps(long duration) {
        long sum = 0;
        for (long last = System.nanoTime(), end = last + duration, time; last < end; last = time) {
            time = System.nanoTime();
            if (time - last > 1500 && time - last < 200000)
                sum += time - last;
        }
        return sum;
    }

    static long call1(long duration) { return sumGaps(duration); }
    static long call2(long duration) { return call1(duration); }
    static long call3(long duration) { return call2(duration); }
    static long call4(long duration) { return call3(duration); }
    static long call5(long duration) { return call4(duration); }
    static long call6(long duration) { return call5(duration); }
    static long call7(long duration) { return call6(duration); }
    static long call8(long duration) { return call7(duration); }
    static long call9(long duration) { return call8(duration); }
    static long call10(long duration) { return call9(duration); }
    static long call11(long duration) { return call10(duration); }
    static long call12(long duration) { return call11(duration); }
    static long call13(long duration) { return call12(duration); }

    public static void main(String[] arguments) {
        for (Scanner input = new Scanner(System.in); input.hasNextLine();)
            System.out.println(call13((long) (Double.parseDouble(input.nextLine()) * 1e9)));
    }
}
