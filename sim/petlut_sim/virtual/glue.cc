// Clocks the front end and turns its pins into bytes. `_Wires` in board.py mirrors `wires`.

enum { SPI_BYTES = 256 };
enum stop { TIME_UP, IDLE, FLASH_ASKED, FLASH_DESELECTED, EVENTS_WANTED };

struct wires {
    uint64_t now, until;
    const uint8_t *to_board;
    uint64_t to_board_count, to_board_taken;
    uint8_t *from_board;
    uint64_t from_board_count;
    const uint16_t *events;
    uint64_t event_count, events_taken, event_block, detector_spent;
    double event_due, event_clocks;
    uint64_t acquiring, recording;
    uint64_t spi_count, spi_bits, spi_answers;
    uint8_t spi_sent[SPI_BYTES], spi_answer[SPI_BYTES];
};

#ifndef RESCHEDULED
// The same two steps in CXXRTL's own way, as the reference for the rescheduled code.
namespace cxxrtl_design {
struct active_top : p_top {
    void rise() { p_clk.set(false), step(); }
    void latch() { p_clk.set(true), step(); }
};
}
#endif

struct board {
    cxxrtl_design::active_top top;
    unsigned rx_frame = 0, rx_clocks = 0, tx_frame = 0, tx_bits = 0, tx_clocks = 0;
    unsigned spi_byte = 0, quiet_clocks = 0;
    bool sck = false, selected = false;
};

extern "C" board *board_new(const uint32_t *identity) {
    board *b = new board;
    scramble(b->top);
#ifdef HAS_FLASH
    b->top.p_spi__cipo.set(true);
#else
    std::copy(identity, identity + 4, b->top.p_identity.data);
#endif
    b->top.p_uart__rx.set(true);
    b->top.p_results__ready.set(true);
    return b;
}

extern "C" void board_free(board *b) { delete b; }

static void send(board *b, wires *w) {
    if (b->rx_clocks && --b->rx_clocks) return;
    if (!b->rx_frame && w->to_board_taken < w->to_board_count)
        b->rx_frame = 0x200 | w->to_board[w->to_board_taken++] << 1;
    if (!b->rx_frame) return;
    b->top.p_uart__rx.set<bool>(b->rx_frame & 1);
    b->rx_frame >>= 1;
    b->rx_clocks = DIVISOR;
}

static void receive(board *b, wires *w) {
    bool level = b->top.p_uart__tx.get<bool>();
    if (!b->tx_bits) {
        if (!level) b->tx_bits = 9, b->tx_clocks = DIVISOR + DIVISOR / 2;
    } else if (!--b->tx_clocks) {
        b->tx_clocks = DIVISOR;
        if (--b->tx_bits) b->tx_frame = b->tx_frame >> 1 | level << 7;
        else if (level) w->from_board[w->from_board_count++] = b->tx_frame;
    }
}

// Mode 0: both sides sample as SCK rises, and change their line after it falls.
static stop shift(board *b, wires *w) {
#ifdef HAS_FLASH
    bool selected = !b->top.p_spi__cs__n.get<bool>(), was_selected = b->selected;
    bool sck = b->top.p_spi__sck.get<bool>(), was_high = b->sck;
    b->selected = selected, b->sck = sck;
    if (!selected) return was_selected ? (b->top.p_spi__cipo.set(true), FLASH_DESELECTED) : TIME_UP;
    if (sck && !was_high) {
        b->spi_byte = b->spi_byte << 1 | b->top.p_spi__copi.get<bool>();
        if (++w->spi_bits == 8) {
            w->spi_bits = 0, w->spi_sent[w->spi_count++] = b->spi_byte;
            if (w->spi_count >= w->spi_answers) return FLASH_ASKED;
        }
    } else if (was_high && !sck && w->spi_answers) {
        b->top.p_spi__cipo.set<bool>(w->spi_answer[w->spi_count] >> (7 - w->spi_bits) & 1);
    }
#endif
    return TIME_UP;
}

extern "C" int board_run(board *b, wires *w) {
    auto &top = b->top;
    while (w->now < w->until) {
        bool detecting = w->acquiring && !w->detector_spent;
        if (detecting && w->events_taken == w->event_count) return EVENTS_WANTED;
        bool event = detecting && w->now >= w->event_due;
        top.p_events__valid.set(event);
        if (event) {
            const uint16_t *charges = w->events + CHANNELS * w->events_taken;
            SET_CHARGES;
            top.p_events__block.set<uint32_t>(w->event_block);
        }
        send(b, w);

        // Between these two calls, the outputs are as a register on the same clock would see them.
        top.rise();
        if (event && top.p_events__ready.get<bool>()) w->events_taken++, w->event_due += w->event_clocks;
        receive(b, w);
        stop reason = shift(b, w);
        uint32_t acquiring = top.p_acquiring.get<uint32_t>();
        bool idle = top.p_idle.get<bool>();
        w->recording = top.p_recording.get<bool>();
        top.latch();
        w->now++;

        if (reason != TIME_UP) return reason;
        if (acquiring != w->acquiring) return w->acquiring = acquiring, EVENTS_WANTED;
        bool quiet = idle && !detecting && !b->rx_clocks && !b->tx_bits && w->to_board_taken == w->to_board_count;
        b->quiet_clocks = quiet ? b->quiet_clocks + 1 : 0;
        if (b->quiet_clocks > 16 * DIVISOR) return IDLE;
    }
    return TIME_UP;
}
