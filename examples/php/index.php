<?php
// The form recipe of docs/recipes.md, over plain HTTP. Start idemtoken, and then open http://127.0.0.1:5000 after:
//
//     PHP_CLI_SERVER_WORKERS=4 php -S 127.0.0.1:5000 -t examples/php
//
// It needs PHP 8.1 with PDO's SQLite driver. The card "empty" is declined.

const IDEMTOKEN = 'http://127.0.0.1:8080';

session_start();
$user = $_SESSION['user'] ??= bin2hex(random_bytes(8));
session_write_close();
// So that Back asks for the page again, and a used form shows its order.
header('Cache-Control: no-store');

$typed = ['item' => $_REQUEST['item'] ?? 'mug', 'card' => $_REQUEST['card'] ?? 'visa'];
// The form's first token is its reference. It stays in the address, and the order is stored under it.
$reference = $_GET['reference'] ?? go_to(new_token($user), $typed);
$token = $_REQUEST['token'] ?? $reference;

if ($_POST) {
    submit($user, $reference, $token, $typed);
} elseif ($order = find_order($reference)) {
    show_order($order, $user);
} else {
    show_form($token, $typed, $_GET['notice'] ?? '');
}

function submit(string $user, string $reference, string $token, array $typed): never {
    if (!in_array($typed['item'], ['mug', 'teapot'])) {
        go_to($reference, ['token' => $token, 'notice' => 'unknown_item'] + $typed);
    }

    $call = ['scope' => 'checkout', 'subject' => $user, 'token' => $token, 'attempt' => bin2hex(random_bytes(16))];
    $reply = idemtoken('/tokens/consume', $call + ['wait_ms' => 5000]);  // A second click waits here for the first.
    if (($reply['state'] ?? null) === 'granted') {
        place_order($call, $reference, $typed);
    }

    $order = find_order($reference);
    if (!$order) {
        // No charge has begun. If one begins now, its row keeps the new token from making a second one.
        $token = in_array($reply['status'] ?? null, [409, 410]) ? new_token($user) : $token;
        go_to($reference, ['token' => $token, 'notice' => 'try_again'] + $typed);
    }
    if ($order['user'] === $user && $order['is_paid'] && $order['item'] !== $typed['item']) {
        go_to(new_token($user), ['notice' => 'ordered_something_else'] + $typed);
    }
    go_to($reference);
}

function place_order(array $call, string $reference, array $typed): void {
    // The row comes before the charge, so the table shows every charge that may have begun.
    $insert = 'INSERT INTO orders (reference, user, item) VALUES (?, ?, ?) ON CONFLICT DO NOTHING';
    if (sql($insert, $reference, $call['subject'], $typed['item'])->rowCount() === 0) {
        idemtoken('/tokens/release', $call);
        return;
    }
    try {
        $is_paid = charge($reference, $typed['card'], $typed['item']);
    } catch (Exception $error) {
        // The card may have been charged. So neither complete nor release: the console lists it for someone to check.
        error_log($error);
        return;
    }
    if (!$is_paid) {
        sql('DELETE FROM orders WHERE reference = ?', $reference);
        idemtoken('/tokens/release', $call);
        go_to($reference, ['token' => $call['token'], 'notice' => 'declined'] + $typed);
    }
    sql('UPDATE orders SET is_paid = true WHERE reference = ?', $reference);
    idemtoken('/tokens/complete', $call);
}

// Your payment provider goes here. Give it the reference, so that you can find a charge that is in doubt.
// It returns false for a declined card, and throws after a timeout.
function charge(string $reference, string $card, string $item): bool {
    return $card !== 'empty';
}

// By the reference alone, so that the order is found even after the shopper's session has ended.
function find_order(string $reference): array|false {
    return sql('SELECT * FROM orders WHERE reference = ?', $reference)->fetch();
}

function show_order(array $order, string $user): void {
    if ($order['user'] !== $user) {
        echo '<p>This form was already sent in another session. If that was you, please do not order again.</p>';
        echo '<a href="?">Start a new order</a>';
    } elseif (!$order['is_paid']) {
        echo '<p>Your payment is being checked. Please do not order again. Reload this page for news.</p>';
        echo '<p>If the form comes back, you were not charged.</p>';
    } else {
        echo "<p>Thank you. Order {$order['id']} is for a {$order['item']}.</p>";
        echo '<a href="?">Start a new order</a>';
    }
}

function show_form(string $token, array $typed, string $notice): void {
    $text = match ($notice) {
        'unknown_item' => 'We have only a mug and a teapot.',
        'declined' => 'That card was declined. Please try another.',
        'try_again' => 'Your order is not confirmed yet. Please send this form again.',
        'ordered_something_else' => 'That form had already ordered something else. Send this one for a new order.',
        default => 'What would you like?',
    };
    [$token, $item, $card] = array_map('htmlspecialchars', [$token, $typed['item'], $typed['card']]);
    // A browser can keep a page in memory despite no-store. So a form that was sent loads itself again after Back.
    echo <<<HTML
        <p>$text</p>
        <form method="post" onsubmit="onpageshow = () => location.replace(location.href)">
          <input type="hidden" name="token" value="$token">
          <label>Item <input name="item" value="$item"></label>
          <label>Saved card <input name="card" value="$card"></label>
          <button>Order</button>
        </form>
        HTML;
}

function go_to(string $reference, array $query = []): never {
    header('Location: ?' . http_build_query(['reference' => $reference] + $query), true, 303);
    exit;
}

function new_token(string $user): string {
    $reply = idemtoken('/tokens', ['scope' => 'checkout', 'subject' => $user]);
    return $reply['token'] ?? exit('We cannot take orders just now. Please reload this page in a moment.');
}

// After a 5xx or no reply, the call is repeated as it was, so its attempt gets back any grant that it has won.
// Returns null if there is still no answer after ten seconds.
function idemtoken(string $path, array $body): ?array {
    $request = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => 'Content-Type: application/json',
        'content' => json_encode($body, JSON_THROW_ON_ERROR),
        'ignore_errors' => true,
        'timeout' => 10,
    ]]);
    $deadline = time() + 10;
    while (time() < $deadline) {
        $reply = json_decode(@file_get_contents(IDEMTOKEN . $path, false, $request), true);
        // Only an error has a status in its body.
        $status = $reply === null ? 503 : ($reply['status'] ?? 200);
        if (in_array($status, [200, 409, 410])) {
            return $reply;
        }
        if ($status < 500 && $status !== 408) {
            throw new LogicException("idemtoken refused $path: {$reply['detail']}");
        }
        usleep(200000);
    }
    error_log("idemtoken did not answer $path");
    return null;
}

function sql(string $statement, string ...$values): PDOStatement {
    $db = new PDO('sqlite:' . sys_get_temp_dir() . '/idemtoken-php-shop.db');
    $db->exec('CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, reference UNIQUE, user, item, is_paid DEFAULT false)');
    $query = $db->prepare($statement);
    $query->execute($values);
    return $query;
}
