# ruby scenes.rb SECONDS GATE: once the file GATE exists, spins that long in each scene. It prints
# each scene's name and Ruby's own backtrace as a line of JSON, and then "done". It never ends.
require "json"
require "zlib"

SECONDS = Float(ARGV.fetch(0))

def cpu_time = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def count_down(count)
  count -= 1 while count > 0
end

def spin(scene)
  frames = caller_locations.reverse.map { [_1.label, _1.absolute_path || _1.path, _1.lineno] }
  $stdout.syswrite("#{JSON.generate([scene, frames])}\n") unless block_given? && yield(frames)
  stop = cpu_time + SECONDS
  count_down(20_000) while cpu_time < stop
end

GC.disable # so that evaluated code and class bodies are there for an agent that comes late
$stdout.sync = true
puts "ready"
count_down(100_000) until File.exist?(ARGV.fetch(1))

module Shop
  module Priced
    def price = spin("module")
  end

  class Cart
    include Priced

    def self.open = spin("singleton")
    def +(other) = spin("operator")
    def größe_合計 = spin("non-ascii")
    def original = spin("alias")
    alias renamed original
    define_method(:defined) { spin("define_method") }
    def method_missing(*) = spin("method_missing")
    def later = proc { spin("escaped") }

    def matched
      "text" =~ /x/
      spin("regexp")
    end

    def sorted
      [1].each do
        (1..1).sort_by do
          spin("callbacks")
        end
      end
    end

    def rescued
      raise "expected"
    rescue RuntimeError
      spin("rescue")
    end

    def evaluated = eval("\nspin('eval')", binding, "template.erb", 40)

    # Its calls lie in different parts of the index of lines.
    class_eval(["def long(x)", *["x += 1"] * 20, "spin('long')", *["x += 1"] * 400,
                "spin('longer')", "end"].join("\n"), "generated.rb")

    spin("class body")
  end
end

def recurse(depth) = depth.zero? ? spin("deep") : recurse(depth - 1)
def bounce(depth) = depth.zero? ? spin("deep callbacks") : (1..1).each { bounce(depth - 1) }

def compress
  text = Random.new(1).bytes(1 << 20)
  stop = cpu_time + SECONDS
  Zlib::Deflate.deflate(text) while cpu_time < stop
end

def in_ractor(index)
  frames = nil
  spin("ractor #{index}") { frames = _1 }
  frames
end

cart = Shop::Cart.new
Shop::Cart.open
cart + 1
%i[price größe_合計 renamed defined unknown matched sorted rescued evaluated].each { cart.send(_1) }
cart.long(0)
cart.later.call
Class.new { def nameless = spin("anonymous") }.new.nameless
recurse(2000)
bounce(100)
Fiber.new { spin("fiber") }.resume
Enumerator.new { |out| out << spin("enumerator") }.next
[Thread.new { compress }, Thread.new { spin("thread") }].each(&:join)
reader, writer = IO.pipe
fork do
  spin("fork")
  writer.puts
  sleep
end
reader.gets

Warning[:experimental] = false
first = Ractor.new { in_ractor(1) }
second = Ractor.new { in_ractor(2) }
puts JSON.generate(["ractor 1", first.take]), JSON.generate(["ractor 2", second.take])
puts "done"
sleep
