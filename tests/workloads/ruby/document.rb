# ruby document.rb DIRECTORY: a real program. Until it is killed, RDoc documents a part of RubyGems
# there again and again.
require "rdoc/rdoc"

source = $LOAD_PATH.map { "#{_1}/rubygems/commands" }.find { File.directory?(_1) }
(1..).each do |round|
  RDoc::RDoc.new.document(["--quiet", "--op", "#{ARGV.fetch(0)}/#{round}", source])
  $stdout.syswrite("ready\n") if round == 1 # all its files are loaded
end
