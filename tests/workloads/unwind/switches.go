// switches MILLISECONDS: spends that CPU time behind each of the ways in which Go leaves a
// goroutine's stack, over and over. main.main calls one function for each.
package main

// void c_work(void), c_calling_back(void);
import "C"

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func leaf(rounds int) (sum int) {
	for i := 0; i < rounds; i++ {
		sum += i * i
	}
	return
}

//export calledBack
func calledBack() { leaf(1e6) }

//go:noinline
func viaC() { C.c_work() }

//go:noinline
func viaCallback() { C.c_calling_back() }

//go:noinline
func viaSystemStack() {
	callers := make([]uintptr, 32)
	for i := 0; i < 1000; i++ {
		runtime.Callers(0, callers)
	}
}

//go:noinline
func viaVdso() {
	for i := 0; i < 10000; i++ {
		time.Now()
	}
}

//go:noinline
func viaSignal() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid, tid := syscall.Getpid(), syscall.Gettid()
	for i := 0; i < 100; i++ {
		syscall.Tgkill(pid, tid, syscall.SIGWINCH)
	}
}

//go:noinline
func descend(levels int) int {
	if levels == 0 {
		return 0
	}
	var frame [32]int
	frame[levels%32] = descend(levels - 1)
	return frame[0]
}

//go:noinline
func viaGrowth() {
	done := make(chan int)
	go func() { done <- descend(100) }()
	<-done
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	// Little of viaSignal's time is spent outside the kernel.
	scenes := []func(){viaC, viaCallback, viaSystemStack, viaVdso, viaGrowth,
		viaSignal, viaSignal, viaSignal}
	for i := 0; ; i++ {
		for end := cpuTime() + time.Duration(milliseconds)*time.Millisecond; cpuTime() < end; {
			scenes[i%len(scenes)]()
		}
	}
}
