# Gives a command a terminal that exists only in the guest, and joins that to this program's plain streams.
# Arguments: rows, columns, the command. Standard output is what the terminal shows. Standard input is frames of a
# kind and a length, which terminal.py writes: keys, or a new size.
use strict;
use Fcntl;
use POSIX qw(setsid dup2 WNOHANG TCSANOW);

use constant { KEYS => 0, SIZE => 1, CHUNK => 1 << 16, TICK => 0.05, READS_AFTER_EXIT => 64 };
# Linux's numbers, which are the same on x86-64 and on ARM.
use constant { TIOCSPTLCK => 0x40045431, TIOCGPTN => 0x80045430, TIOCSCTTY => 0x540E, TIOCSWINSZ => 0x5414 };
use constant IUTF8 => 0x4000;

my ($rows, $columns, @command) = @ARGV;
$0 = 'sandbox-terminal';

sub give_up { print STDERR "runner: no terminal in the sandbox: $_[0]: $!\n"; exit 125 }

sysopen(my $outer, '/dev/ptmx', O_RDWR | O_NOCTTY | O_NONBLOCK) or give_up('/dev/ptmx');
my ($unlocked, $number) = (pack('i', 0), pack('I', 0));
ioctl($outer, TIOCSPTLCK, $unlocked) && ioctl($outer, TIOCGPTN, $number) or give_up('/dev/ptmx');
my $path = '/dev/pts/' . unpack('I', $number);
sysopen(my $inner, $path, O_RDWR | O_NOCTTY) or give_up($path);
binmode($_) for \*STDIN, \*STDOUT, $outer;

sub resize { my $size = pack('S4', @_, 0, 0); ioctl($outer, TIOCSWINSZ, $size) }

sub show {
    my $size = sysread($outer, my $shown, CHUNK);
    substr($shown, 0, syswrite(STDOUT, $shown) // ($!{EINTR} ? 0 : exit 125)) = '' while length $shown;
    return $size;
}

my $modes = POSIX::Termios->new;
$modes->getattr(fileno $inner);
$modes->setiflag($modes->getiflag | IUTF8);
$modes->setattr(fileno $inner, TCSANOW);
resize($rows, $columns);

$SIG{CHLD} = sub { };    # so that it ends the wait in select
my $child = fork() // give_up('fork');
if (!$child) {
    $SIG{$_} = 'DEFAULT' for qw(HUP INT QUIT PIPE TSTP TTIN TTOU);
    setsid();
    ioctl($inner, TIOCSCTTY, 0) or give_up($path);
    dup2(fileno $inner, $_) for 0 .. 2;
    exec { $command[0] } @command or give_up($command[0]);
}

my ($frames, $keys) = ('', '');
until (waitpid($child, WNOHANG)) {
    my ($readable, $writable) = ('', '');
    vec($readable, 0, 1) = length $keys < CHUNK ? 1 : 0;
    vec($readable, fileno $outer, 1) = 1;
    vec($writable, fileno $outer, 1) = length $keys ? 1 : 0;
    select($readable, $writable, undef, TICK) > 0 or next;

    show() if vec($readable, fileno $outer, 1);
    substr($keys, 0, syswrite($outer, $keys) // 0) = '' if length $keys;
    next if !vec($readable, 0, 1);
    sysread(STDIN, $frames, CHUNK, length $frames) or exit 129;    # the user's terminal has closed
    while (length $frames >= 3) {
        my ($kind, $length) = unpack('Cn', $frames);
        last if length $frames < 3 + $length;
        my $data = substr(substr($frames, 0, 3 + $length, ''), 3);
        $kind == SIZE ? resize(unpack('nn', $data)) : ($keys .= $data);
    }
}
my $code = $? & 127 ? 128 + ($? & 127) : $? >> 8;
show() || last for 1 .. READS_AFTER_EXIT;
exit $code;
