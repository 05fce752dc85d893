# The guest's end of the relay: it listens on the guest's loopback, and carries each connection over its standard
# streams. relay.py is the other end, and describes the frames. Perl, because git brings it into most images.
# Arguments: the ports, the proxy's first. Then `HOST:PORT=PROXY:PORT` sends tunnels to one host to another proxy.
use strict;
use Fcntl;
use Socket qw(:DEFAULT IPPROTO_TCP TCP_NODELAY);

use constant { READY => 0, OPEN => 1, DATA => 2, TAKEN => 3, ENDED => 4, CLOSED => 5 };
use constant { WINDOW => 1 << 18, CHUNK => 1 << 16, MOST_STREAMS => 256, REST => 0.05 };

$0 = 'sandbox-relay';
$SIG{PIPE} = $SIG{TERM} = 'IGNORE';
$SIG{CHLD} = 'IGNORE';
my ($diverted, $other_host, $other_port) = $ARGV[-1] =~ /=/ ? pop(@ARGV) =~ /^(.*)=(.*):(\d+)$/ : ();
my (%listeners, %streams, $resting);
my ($from_host, $to_host, $last_id) = ('', '', 0);

sub unblock { fcntl($_[0], F_SETFL, fcntl($_[0], F_GETFL, 0) | O_NONBLOCK) }
sub tell_host { my ($kind, $id, $number, $data) = @_; $to_host .= pack('CNN', $kind, $id, $number) . ($data // '') }
sub must_wait { $!{EAGAIN} || $!{EINTR} }

# The host asks for a port of the guest. If nothing listens there, the first read says so.
sub dial {
    my ($id, $port) = @_;
    socket(my $socket, PF_INET, SOCK_STREAM, 0) or return tell_host(CLOSED, $id, 0);
    unblock($socket);
    connect($socket, pack_sockaddr_in($port, INADDR_LOOPBACK)) || $!{EINPROGRESS} or return tell_host(CLOSED, $id, 0);
    setsockopt($socket, IPPROTO_TCP, TCP_NODELAY, 1);
    $streams{$id} = { socket => $socket, inbox => '', credit => WINDOW };
}

sub admit {
    my ($port) = @_;
    # Out of descriptors, say. The connection waits, so the port stays readable, and trying at once would spin.
    accept(my $socket, $listeners{$port}) or return $resting = 1;
    setsockopt($socket, IPPROTO_TCP, TCP_NODELAY, 1);
    unblock($socket);
    my $undecided = $diverted && $port == $ARGV[0];
    $streams{++$last_id} = { socket => $socket, inbox => '', credit => WINDOW, undecided => $undecided };
    tell_host(OPEN, $last_id, $port);
}

# A process of its own joins the connection to the other proxy. The host sees a connection that says nothing.
sub divert {
    my ($near, $said) = @_;
    return if fork() // 1;
    close($_) for \*STDIN, \*STDOUT, values %listeners, grep { $_ != $near } map { $_->{socket} } values %streams;
    fcntl($near, F_SETFL, 0);
    socket(my $far, PF_INET, SOCK_STREAM, 0) or exit;
    connect($far, pack_sockaddr_in($other_port, inet_aton($other_host) // exit)) or exit;
    my ($source, $sink, $data) = (fork() // exit) ? ($near, $far, $said) : ($far, $near, '');
    do { substr($data, 0, syswrite($sink, $data) // exit) = '' while length $data } while sysread($source, $data, CHUNK);
    shutdown($sink, 1);
    exit;
}

sub read_stream {
    my ($id, $stream) = @_;
    my $size = sysread($stream->{socket}, my $data, $stream->{credit} < CHUNK ? $stream->{credit} : CHUNK);
    return if !defined $size && must_wait();
    if (!$size) {
        $stream->{read_all} = 1;
        tell_host(ENDED, $id, 0);
    } elsif (delete $stream->{undecided} and index($data, "CONNECT $diverted ") == 0) {
        divert($stream->{socket}, $data);
        @$stream{qw(read_all wrote_all)} = (1, 1);
    } else {
        $stream->{credit} -= $size;
        tell_host(DATA, $id, $size, $data);
    }
}

sub write_stream {
    my ($id, $stream) = @_;
    my $size = syswrite($stream->{socket}, $stream->{inbox});
    if (defined $size) {
        substr($stream->{inbox}, 0, $size) = '';
        tell_host(TAKEN, $id, $size);
    } elsif (!must_wait()) {
        @$stream{qw(inbox wrote_all)} = ('', 1);
    }
}

sub read_host {
    my $size = sysread(STDIN, $from_host, WINDOW, length $from_host);
    exit if defined $size ? !$size : !must_wait();
    while (length $from_host >= 9) {
        my ($kind, $id, $number) = unpack('CNN', $from_host);
        my $length = 9 + ($kind == DATA ? $number : 0);
        last if length $from_host < $length;
        my $frame = substr($from_host, 0, $length, '');
        dial($id, $number), next if $kind == OPEN;
        my $stream = $streams{$id} or next;
        $stream->{inbox} .= substr($frame, 9) if $kind == DATA && !$stream->{wrote_all};
        $stream->{credit} += $number if $kind == TAKEN;
        $stream->{ended} = 1 if $kind == ENDED || $kind == CLOSED;
        $stream->{read_all} = 1 if $kind == CLOSED;
    }
}

for my $port (@ARGV) {
    socket(my $listener, PF_INET, SOCK_STREAM, 0) or die "socket: $!\n";
    setsockopt($listener, SOL_SOCKET, SO_REUSEADDR, 1);
    bind($listener, pack_sockaddr_in($port, INADDR_LOOPBACK)) && listen($listener, 256) or die "port $port: $!\n";
    unblock($listeners{$port} = $listener);
}
binmode($_), unblock($_) for \*STDIN, \*STDOUT;
tell_host(READY, 0, 0);

while (1) {
    my ($readable, $writable) = ('', '');
    vec($readable, 0, 1) = 1;
    vec($writable, 1, 1) = length $to_host ? 1 : 0;
    vec($readable, fileno $_, 1) = !$resting && keys %streams < MOST_STREAMS ? 1 : 0 for values %listeners;
    for my $stream (values %streams) {
        vec($readable, fileno $stream->{socket}, 1) = 1 if $stream->{credit} && !$stream->{read_all};
        vec($writable, fileno $stream->{socket}, 1) = 1 if length $stream->{inbox};
    }
    my $ready = select($readable, $writable, undef, $resting ? REST : undef);
    $resting = 0;
    $ready > 0 or next;

    read_host() if vec($readable, 0, 1);
    for my $id (keys %streams) {
        my $stream = $streams{$id};
        read_stream($id, $stream) if vec($readable, fileno $stream->{socket}, 1) && !$stream->{read_all};
        write_stream($id, $stream) if length $stream->{inbox};
        if ($stream->{ended} && !length $stream->{inbox} && !$stream->{wrote_all}) {
            shutdown($stream->{socket}, 1);
            $stream->{wrote_all} = 1;
        }
        if ($stream->{read_all} && $stream->{wrote_all}) {
            delete $streams{$id};
            tell_host(CLOSED, $id, 0);
        }
    }
    vec($readable, fileno $listeners{$_}, 1) && admit($_) for keys %listeners;
    substr($to_host, 0, syswrite(STDOUT, $to_host) // (must_wait() ? 0 : exit)) = '' if length $to_host;
}
